"""The exact solver for a ridge on very many terms and fewer rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._diagnosis import Code, Diagnosis
from lineal._engines.threads import blas_threads
from lineal._fitted import NO_FINDINGS, Fit
from lineal._message import Message, solver_option
from lineal._problem.problem import Problem
from lineal._solvers.cg import CG
from lineal._solvers.descent.state import Conjugate
from lineal._solvers.draft import ALLOWED_ERROR, Draft
from lineal._solvers.kernel import Kernel
from lineal._solvers.solver import EXACT_TERMS, Cost, Shape
from lineal._solvers.work import Work


@dataclass(frozen=True)
class Dual(CG):
    """The n × n system. CG checks an answer that is in doubt, and takes over if there is none."""

    name = "exact"
    title = "the dual system"

    def refuses(self, objective: Objective, shape: Shape) -> str | Message | None:
        is_wide = shape.terms > max(shape.rows, EXACT_TERMS) and not objective.is_unpenalised
        if is_wide and not (shape.folds or shape.is_precise or shape.is_distributed or shape.steps):
            return super().refuses(objective, shape)
        return "The dual system is for a fixed ridge on more terms than rows."

    def cost(self, objective: Objective, shape: Shape) -> Cost:
        n = shape.rows
        pairs = (n * shape.entries) ** 2 / max(shape.terms - shape.dense, 1)
        sparse = (10 * shape.nonzeros + 25 * n**2) * (shape.entries > 0)
        scattered = 15 * pairs + sparse + 300 * shape.terms
        work = Work(n**2 * shape.dense + n**3 / 2, 8 * n * shape.dense * 45 + 300 * n**2, scattered)
        memory = 8 * (2 * n**2 + 2 * shape.nonzeros * (shape.is_table or shape.entries > 0))
        conjugate = super().cost(objective, shape)
        operations = n**2 * shape.dense + 2 * pairs + n**3 / 3
        return Cost("O(n²m + n³)", operations, memory + conjugate.memory, work + conjugate.once)

    def solve(self, problem: Problem, objective: Objective) -> Fit:
        return self.draft(problem, objective).finish(0)

    def draft(self, problem: Problem, objective: Objective) -> Draft:
        with blas_threads(problem.engine.threads):
            kernel = Kernel.of(problem, objective.standardize)
            solved = kernel.solve(objective.ridge)
        coding = problem.coding(problem.reading.tally)
        if not solved or solved.error > ALLOWED_ERROR or not kernel.is_dense:
            starts = [None] * len(problem.design.targets) if not solved else list(solved.parameters)
            pairs = zip(problem.by_target(), starts, strict=True)
            return Draft.of([self._from(one, objective, start) for one, start in pairs])
        weight, first = kernel.weight, int(not coding.design.intercept)
        penalty = np.append(0.0, objective.ridge * kernel.penalty)
        sds = np.sqrt(np.append(0.0, kernel.variance))
        totals = (kernel.targets**2).sum(axis=0) / weight
        variances = totals - first * (kernel.roots[:, 0] @ kernel.targets / weight) ** 2

        def finish(at: int) -> Fit:
            beta, error = solved.parameters[at], float(solved.squares[at] / weight)
            loss, total = float(error + penalty @ beta**2) / 2, float(totals[at])
            all_sds = np.append(sds, variances[at].clip(0) ** 0.5)
            end = Conjugate(beta, all_sds, (), True, self.tol, loss, error, total, is_dual=True)
            design = replace(coding.design, targets=(coding.design.targets[at],))
            return self.model_of(Coding(design, coding.tally), objective, end)

        if not coding.design.whole_width or len(totals) > 1:
            return Draft.of(list(map(finish, range(len(totals)))))
        return Draft(coding, solved.parameters[:, first:], [NO_FINDINGS], None, finish)

    def _about(self, fitted: Fit, end: Conjugate) -> Iterator[Diagnosis]:
        if not end.is_dual:
            yield Code.SOLVER_CHANGED.saying(
                "The dual system is too near singular for float64, so CG took over. "
                "For an exact fit, use " + solver_option("Exact", "precision", "high") + "."
            )
        yield from super()._about(fitted, end)
