"""One target's fit under a loss."""

from lineal._covariance.covariance import Covariance
from lineal._design.objective import Objective
from lineal._estimators.loss import Loss
from lineal._fitted import Fit
from lineal._losses.huber import fit_huber
from lineal._losses.quantile import fit_quantile
from lineal._losses.working import LeastSquaresOf, Working
from lineal._problem.problem import Problem


def fit_loss(
    loss: Loss, problem: Problem, solved: LeastSquaresOf, objective: Objective, errors: Covariance
) -> Fit:
    working = Working.of(problem, solved, objective)
    if loss.quantiles:
        return fit_quantile(working, loss.quantile_of(problem.design.target), errors)
    return fit_huber(working, objective, errors)
