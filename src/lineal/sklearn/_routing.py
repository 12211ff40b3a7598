"""scikit-learn's metadata routing, for estimators that split the rows themselves."""

from collections.abc import Iterable
from typing import TypeAlias

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from lineal._errors import OptionError

# What scikit-learn takes as `cv`.
Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None


def router_of(estimator: BaseEstimator, **methods: tuple[object, str]) -> MetadataRouter:
    """Return the metadata router for the objects that `fit` calls, each with its method's name."""
    router = MetadataRouter(owner=type(estimator).__name__).add_self_request(estimator)
    for name, (callee, method) in methods.items():
        mapping = MethodMapping().add(caller="fit", callee=method)
        router.add(**{name: callee}, method_mapping=mapping)
    return router


def routed(estimator: BaseEstimator, weights: object, params: dict[str, object]) -> Bunch | None:
    """Return the metadata that `fit` passes on to each object, or None if routing is off."""
    if get_config()["enable_metadata_routing"]:
        return process_routing(estimator, "fit", sample_weight=weights, **params)
    if params:
        raise OptionError(
            f"{', '.join(params)} is only supported if enable_metadata_routing=True. "
            "See sklearn.set_config."
        )
    return None
