"""A least-squares problem, as solvers and covariances see it."""
