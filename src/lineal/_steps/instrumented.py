"""Instrumenting terms: the problem of the second stage, and those of the first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lineal._covariance.covariance import Covariance
from lineal._covariance.sandwich import with_errors
from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._diagnostics.rules import diagnose_solution
from lineal._fitted import Fit
from lineal._inference.wald import Coefficients
from lineal._problem.geometry import Geometry
from lineal._problem.problem import Problem
from lineal._solvers.exact import Exact
from lineal._steps.derived import Derived
from lineal._steps.record import recorded
from lineal._steps.two_stages import Equation, TwoStages
from lineal._summary.cholesky import Cholesky
from lineal._summary.folds import Fold
from lineal._summary.summary import Summary
from lineal._table import finite


class _Stage(Derived):
    """The problem of one equation."""

    def __init__(self, parent: Problem, equation: Equation | None = None) -> None:
        super().__init__(parent)
        self._equation = equation

    def equation(self, precise: bool) -> Equation:
        assert self._equation is not None
        return self._equation

    @property
    def suits_float64(self) -> bool:
        return False

    def summary(self, precise: bool) -> tuple[Summary, Coding]:
        equation = self.equation(precise)
        return self.memo((Summary, equation.source), equation.summary), equation.coding

    def geometry(self, cholesky: Cholesky, is_flat: bool) -> Geometry:
        source, _, columns, _ = self.equation(precise=False)
        return Geometry(cholesky, (source, columns), is_flat=is_flat)


class Instrumented(_Stage):
    title = "instruments"

    @property
    def suits_float64(self) -> bool:
        """Projecting squares the condition, so rows that are not kept are summed precisely."""
        return self.parent.is_derived and self.parent.suits_float64

    def _stages(self, precise: bool) -> TwoStages:
        summary, read = self.parent.summary(precise)
        # Only earlier rows, which are added anew each time, make another summary of the same sums.
        key = None if self.parent.earlier else summary
        return self.memo((TwoStages, key), lambda: TwoStages(summary, read))

    def equation(self, precise: bool) -> Equation:
        stages = self._stages(precise)
        return self.memo(stages, stages.second_stage)

    def splits(self, folds: Sequence[Fold]) -> Iterator[tuple[Summary, Summary]]:
        """Yield the training rows' second stage, and the held rows' terms as they are."""
        read = self.parent.summary(precise=False)[1]
        coding = Coding(read.design.without_instruments, read.tally)
        for training, held in self.parent.splits(folds):
            plain = Equation.of(held, read, coding, held.dense - 1)
            yield TwoStages(training, read).second_stage().summary(), plain.summary()

    def finish(self, fitted: Fit, covariance: Covariance) -> Fit:
        stages, sums = self._stages(precise=False), self.stored_sums()
        model: _Stage = self
        tests = {}
        if fitted.objective.is_unpenalised:
            tests = stages.tests(self.spent)
        else:
            # The slopes stay. Only now are their residuals known.
            model = _Stage(self.parent, stages.second_stage(fitted.slopes))
            again = fitted.solver.solve(model, fitted.objective)
            fitted = replace(again, curve=fitted.curve, findings=fitted.findings)
        firsts = {name: _Stage(self.parent, equation) for name, equation in stages.first_stages()}
        classical = [Exact().solve(stage, Objective()) for stage in firsts.values()]
        solved = zip([model, *firsts.values()], [fitted, *classical], strict=True)
        fitted, *robust = with_errors(list(solved), covariance)
        strengths, first_stages = {}, {}
        for (name, stage), plain, first in zip(firsts.items(), classical, robust, strict=True):
            tested = first if first.covariance else plain
            strengths[name] = _strength(tested, stages.controls), _strength(plain, stages.controls)
            equation = stage.equation(precise=False)
            target = int(equation.columns.like[equation.target])
            first = recorded(tested, replace(sums, target=target))
            diagnoses = diagnose_solution(first.coding, first.findings)
            first_stages[name] = replace(first, diagnoses=diagnoses)
        measures = {"first_stage_f": {name: f for name, (f, _) in strengths.items()}, **tests}
        evidence = replace(fitted.evidence, measures={**fitted.evidence.measures, **measures})
        fitted = replace(fitted, evidence=evidence, first_stages=first_stages)
        # The first stages' F says more of X̂ than its variance inflation does.
        return recorded(fitted, sums).with_findings(strengths=strengths, collinear={})


def _strength(stage: Fit, controls: int) -> float | None:
    """Return the F of a first stage's instruments, with that stage's kind of error."""
    model = Coefficients(stage)
    basis = model.added_axes(range(stage.design.intercept + controls, len(stage.estimates)))
    return finite(model.f_within(basis, basis.shape[1]))
