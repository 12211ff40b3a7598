"""Every estimator. A fit takes the first that its options ask for."""

from lineal._estimators.estimator import Estimator, LeastSquares
from lineal._estimators.search import PenaltySearch

ESTIMATORS: list[type[Estimator]] = [PenaltySearch, LeastSquares]
