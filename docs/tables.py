"""Writes the manual's tables that follow from the source. Run `python docs/tables.py`."""

import re
from pathlib import Path

import lineal
from lineal._design.objective import Objective
from lineal._diagnosis import Code
from lineal._refusals import REFUSALS
from lineal._solvers.registry import NAMES, SOLVERS
from lineal._solvers.solver import Shape

PAGES = [Path(__file__).with_name(name) for name in ("limits.md", "warnings.md")]
MARKED = re.compile(r"(<!-- docs/tables.py writes: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PLAIN, LASSO = Objective(), Objective(lasso=1.0)
SEARCHES = [Objective(search=()), Objective(search=(), searches_lasso=True)]
# A solver takes something if it accepts that shape with one of those objectives.
QUESTIONS = {
    "Lasso or bounds": (Shape(), [LASSO]),
    "Effects or instruments": (Shape(steps="absorbed effects"), [PLAIN, LASSO]),
    "Standard errors": (Shape(errors="wanted"), [PLAIN]),
    "Cross-validation": (Shape(folds=5), SEARCHES),
    "Validation rows": (Shape(has_held_out=True), [PLAIN, LASSO]),
}


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def cell(text):
    """Return the text with its options and functions as code, and otherwise a capital first."""
    if text in lineal.__all__ or hasattr(lineal.Model, text):
        return f"`{text}`"
    text = re.sub(r'\w+=("\w+")?|\w+_\w+', lambda name: f"`{name[0].removesuffix('=')}`", text)
    return text[0].upper() + text[1:]


def pairs(last_heading, *, has_meaning):
    rows = [
        [cell(pair.first.value.python), cell(pair.second.value.python), cell(pair.reason) + "."]
        for pair in REFUSALS
        if pair.has_meaning == has_meaning
    ]
    return table(["This", "With", last_heading], rows)


def takes(name, shape, objectives):
    named = [solver for solver in SOLVERS if solver.name == name]
    return any(not solver.refuses(one, shape) for solver in named for one in objectives)


def solvers():
    rows = [
        [f"`{name}`", *("yes" if takes(name, *asked) else "no" for asked in QUESTIONS.values())]
        for name in NAMES
    ]
    return table(["`solver`", *QUESTIONS], rows)


TABLES = {
    "meaningless": pairs("Why", has_meaning=False),
    "unbuilt": pairs("Instead", has_meaning=True),
    "solvers": solvers(),
    "codes": table(["Code", "Gist"], sorted([f"`{code.label}`", code.value] for code in Code)),
}


def refreshed(text):
    return MARKED.sub(lambda part: f"{part[1]}\n{TABLES[part[2]]}\n{part[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8", newline="\n")
