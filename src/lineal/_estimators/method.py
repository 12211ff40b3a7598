"""What is minimised and by which solver, which is chosen once the problem's shape is known."""

from collections.abc import Callable
from typing import NamedTuple

from lineal._design.design import MAX_NAMED_TERMS, require_few_enough
from lineal._design.objective import Objective
from lineal._errors import InputError, TooWideError
from lineal._machine import usable_memory
from lineal._problem.problem import Problem
from lineal._solvers.draft import Draft
from lineal._solvers.planner import able_solvers, affordable_passes, choose, most_terms, remedy
from lineal._solvers.solver import Shape, Solver
from lineal._solvers.work import Work

# What a pipe is taken to hold.
ASSUMED_ROWS = 1_000_000
# Reading a byte of a file costs about this many scattered values.
_FILE_BYTE = 1.0


class Method(NamedTuple):
    objective: Objective
    # A name, which may be "auto", or a solver with its settings.
    solver: str | Solver = "auto"
    # What the options alone say of the shape.
    shape: Shape = Shape()

    @property
    def solver_name(self) -> str:
        return self.solver if isinstance(self.solver, str) else self.solver.name

    def shape_of(self, problem: Problem) -> Shape:
        """Return the shape before any level is known, so that its `terms` is a lower bound."""
        source, design = problem.source, problem.design
        is_sparse = source.is_sparse and bool(design.whole_width)
        is_file = source.size is not None and source.size != source.rows
        return self.shape._replace(
            rows=source.rows or ASSUMED_ROWS,
            terms=design.width,
            dense=0 if is_sparse else design.whole_width or len(design.dense_terms),
            entries=source.row_entries if is_sparse else len(design.coded_terms),
            is_coded=bool(design.coded_terms),
            is_table=source.matrix_width is None or bool(design.coded_terms),
            reading=Work(scattered=_FILE_BYTE * (source.size or 0) * is_file),
            is_precise=self.shape.is_precise or not source.repeatable,
            is_distributed=source.is_distributed,
            is_on_spark=source.is_on_spark,
            steps=problem.steps_title,
        )

    def planned(self, problem: Problem, terms: int = 0) -> Solver:
        """Return the solver. For the folds of one target, it makes the summary to count levels."""
        (solver, shape, limit), design = self._choice(problem, terms), problem.design
        is_scored = design.folds and len(design.targets) == 1 and not problem.has_earlier_rows
        try:
            if solver.summarises and design.categories and is_scored:
                limited = problem.within(limit)
                limited.summary(precise=not limited.suits_float64)
            return solver
        except TooWideError as error:
            (terms,) = error.args
        self._require_second_try(problem, solver, shape._replace(terms=terms))
        return self.planned(problem, terms)

    def _choice(self, problem: Problem, terms: int) -> tuple[Solver, Shape, int]:
        """Return the solver for at least that many terms, the shape, and the most that it takes."""
        (objective, asked, _), shape, memory = self, self.shape_of(problem), usable_memory()
        shape = shape._replace(terms=terms) if terms else shape
        solver = choose(asked, objective, shape, memory).solver
        if not (solver.summarises and problem.design.categories):
            return solver, shape, MAX_NAMED_TERMS
        rival = asked if problem.source.repeatable else None
        return solver, shape, most_terms(solver, rival, objective, shape, memory)

    def _require_second_try(self, problem: Problem, solver: Solver, shape: Shape) -> None:
        require_few_enough(shape.terms)
        if not problem.source.repeatable and not shape.steps:
            raise InputError(
                f"{problem.source.name} has at least {shape.terms:,} terms, one for each level of "
                "its categories: too many for a summary in this memory. It is a pipe or an "
                "iterator, which cannot be read again by another solver. "
                + remedy(solver, self.objective, shape, usable_memory())
            )

    def run(
        self, problem: Problem, work: Callable[[Solver, Problem], Draft], terms: int = 0
    ) -> Draft:
        """Do the work with the planned solver, given at least that many terms.

        The plan is made again if the levels outgrow it, or if a cheaper solver falls short.
        """
        if problem.has_earlier_rows:
            # Only the solver that left those sums can take them up.
            assert isinstance(self.solver, Solver)
            return work(self.solver, problem)
        objective, asked, _ = self
        (solver, shape, limit), memory = self._choice(problem, terms), usable_memory()
        if asked == "auto" and problem.source.repeatable and not solver.summarises:
            preferred = able_solvers(asked, objective, shape)[0]
            passes = solver != preferred and affordable_passes(solver, objective, shape, memory)
            if passes and (hurried := solver.within(passes)):
                draft = work(hurried, problem)
                fits = list(map(draft.finish, range(len(draft.estimates))))
                wider = shape._replace(terms=len(fits[0].slopes))
                converged = all(fitted.evidence.converged for fitted in fits)
                if converged or not affordable_passes(solver, objective, wider, memory):
                    return draft
                problem.forget()
                return self._replace(solver=preferred.name).run(problem, work, wider.terms)
        try:
            return work(solver, problem.within(limit))
        except TooWideError as error:
            (terms,) = error.args
        self._require_second_try(problem, solver, shape._replace(terms=terms))
        return self.run(problem, work, terms)
