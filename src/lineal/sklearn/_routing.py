"""scikit-learn's metadata routing, for estimators that split the rows themselves."""

from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from lineal._errors import OptionError


def router_of(estimator: Any, **methods: tuple[Any, str]) -> Any:
    """Each is an object that `fit` calls, and its method."""
    router = MetadataRouter(owner=type(estimator).__name__).add_self_request(estimator)
    for name, (callee, method) in methods.items():
        mapping = MethodMapping().add(caller="fit", callee=method)
        router.add(**{name: callee}, method_mapping=mapping)
    return router


def routed(estimator: Any, weights: Any, params: dict[str, Any]) -> Any:
    """What `fit` passes on to each; None where routing is off."""
    if get_config()["enable_metadata_routing"]:
        return process_routing(estimator, "fit", sample_weight=weights, **params)
    if params:
        raise OptionError(
            f"{', '.join(params)} is only supported if enable_metadata_routing=True. "
            "See sklearn.set_config."
        )
    return None
