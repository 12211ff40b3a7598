"""The rule behind solver="auto". It is a function of shape, options and memory, not of timings."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from lineal._errors import InputError
from lineal._planner.costs import EXACT_TERMS, Shape, costs, primal_cost
from lineal._solvers.work import REFERENCE
from lineal._text import in_bytes

# Seconds on the reference machine that an exact fit is worth, with and without standard errors.
_WORTH_ERRORS, _WORTH_DIGITS = 10.0, 0.5
_WIDEST = 2**40


class Choice(NamedTuple):
    solver: str
    reason: str


def choose(shape: Shape, memory: float, solver: str, errors: str) -> Choice:
    """`errors` is "wanted", "none", or "auto" for classical ones where they come cheap."""
    found = costs(shape)
    seconds = {name: cost.work.seconds(REFERENCE) for name, cost in found.items()}
    forced = "exact" if solver == "auto" and errors == "wanted" else solver
    if forced != "auto":
        if found[forced].memory > memory:
            raise _refusal(shape, memory, forced, errors)
        return Choice(forced, "it was asked for" if solver != "auto" else "standard errors need it")
    if found["exact"].memory > memory:
        if found["cg"].memory > memory:
            raise _refusal(shape, memory, "cg", errors)
        return Choice("cg", f"the exact solver needs {in_bytes(found['exact'].memory)} of memory")
    if shape.terms <= EXACT_TERMS:
        return Choice("exact", f"the model has no more than {EXACT_TERMS:,} terms")
    has_errors = errors == "auto" and not shape.has_ridge and shape.rows > shape.terms
    if seconds["exact"] <= (_WORTH_ERRORS if has_errors else _WORTH_DIGITS):
        return Choice("exact", "it is cheap" + ", and gives standard errors" * has_errors)
    if seconds["exact"] <= seconds["cg"] or found["cg"].memory > memory:
        return Choice("exact", "it is the cheapest that reaches the best loss")
    return Choice("cg", "it is the cheapest that reaches the best loss")


def most_primal_terms(shape: Shape, memory: float, solver: str, errors: str) -> int:
    """How many terms new levels may make before the normal equations stop being the choice."""

    def is_beyond(terms: int) -> bool:
        wider = replace(shape, terms=terms)
        if primal_cost(wider).memory > memory or (wider.suits_dual and solver != "pipe"):
            return True
        return solver == "auto" and choose(wider, memory, solver, errors).solver != "exact"

    return bisect_left(range(_WIDEST), True, shape.terms, key=is_beyond) - 1


def affordable_passes(shape: Shape, memory: float) -> int | None:
    """The iterations of CG that cost as much as an exact fit; None if that cannot be had."""
    exact, conjugate, _ = costs(shape).values()
    assert conjugate.each_pass is not None
    passes = exact.work.seconds(REFERENCE) / conjugate.each_pass.seconds(REFERENCE)
    return max(int(passes), 2 * conjugate.passes) if exact.memory <= memory else None


def _refusal(shape: Shape, memory: float, solver: str, errors: str) -> InputError:
    found = costs(shape)
    remedy = "Use fewer terms."
    if solver == "exact" and found["cg"].memory <= memory:
        lost = ", which gives no standard errors," * (errors == "wanted")
        remedy = f"Use --solver cg{lost} or fewer terms."
    return InputError(
        f"The model has {'at least ' * shape.is_coded}{shape.terms:,} terms. The {solver} solver "
        f"needs {in_bytes(found[solver].memory)} of memory for that, and there is "
        f"{in_bytes(memory)}. {remedy}"
    )
