"""Every solver. The planner prefers earlier ones, and of one name takes the first that is able."""

from lineal._solvers.cg import CG
from lineal._solvers.dual import Dual
from lineal._solvers.exact import Exact
from lineal._solvers.lasso.on_columns import OnColumns
from lineal._solvers.lasso.on_sums import OnSums
from lineal._solvers.sgd import SGD
from lineal._solvers.solver import Solver

SOLVERS: tuple[Solver, ...] = (Dual(), Exact(), CG(), SGD(), OnColumns(), OnSums())
NAMES = tuple(dict.fromkeys(solver.name for solver in SOLVERS))
