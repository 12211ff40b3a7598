"""Every kind of standard error."""

from lineal._covariance.clustered import Clustered
from lineal._covariance.covariance import Classical, Covariance, NoErrors
from lineal._covariance.heteroskedastic import Heteroskedastic
from lineal._covariance.newey_west import NeweyWest

COVARIANCES: list[type[Covariance]] = [Classical, Heteroskedastic, NeweyWest, Clustered, NoErrors]
