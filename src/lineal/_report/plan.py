"""A plan as text."""

from lineal._flow.plan import Plan
from lineal._text import aligned, counted, in_bytes


def format_plan(plan: Plan) -> str:
    rows = [["solver", "complexity", "operations", "memory", "passes", "seconds"]]
    for name, estimate in plan.estimates.items():
        memory = in_bytes(estimate["memory"]) + " (too much)" * (not estimate["fits"])
        seconds = estimate["seconds"]
        rows.append(
            [
                name,
                estimate["complexity"],
                f"{estimate['operations']:.1e}",
                memory,
                f"{estimate['passes']:,}",
                f"{seconds:.2g}" if not 10 <= seconds < 1e7 else f"{seconds:,.0f}",
            ]
        )
    room = "" if plan.memory is None else f", {in_bytes(plan.memory)} of memory"
    return "\n".join(
        [
            f"{counted(plan.rows, 'row')}, {counted(plan.terms, 'term')}{room}",
            *plan.notes,
            "",
            *aligned(rows),
            "",
            f"Choice: {plan.solver}, since {plan.reason}.",
            "Passes are a guess: correlated columns take more. SGD stops 0.1% above the best loss.",
        ]
    )
