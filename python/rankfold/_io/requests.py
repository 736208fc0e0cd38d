"""The metadata that a model asks for, by `set_fit_request` and its like."""

from sklearn import config_context
from sklearn.base import BaseEstimator

from .records import Record

METHODS = ("fit", "partial_fit", "transform", "inverse_transform", "score")


def write_requests(model: BaseEstimator) -> Record:
    """For each method, the answer or the alias for each argument that has been given one."""
    routing = model.get_metadata_routing()
    asked = {method: getattr(routing, method).requests for method in METHODS}
    return {
        method: chosen
        for method, requests in asked.items()
        if (chosen := {name: alias for name, alias in requests.items() if alias is not None})
    }


def read_requests(model: BaseEstimator, record: Record) -> None:
    if not record:
        return
    # The setters work only while routing is enabled.
    with config_context(enable_metadata_routing=True):
        for method, requests in record.items():
            getattr(model, f"set_{method}_request")(**requests)
