"""The scikit-learn estimator protocol. scikit-learn is imported only in the methods that it calls."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, Self

from synth.runtime.errors import InputError


@dataclass(eq=False, repr=False)
class SklearnEstimatorMixin:
    """Mixin that implements the protocol for a dataclass whose fields are the estimator's parameters."""

    _estimator_type: ClassVar[Literal["classifier", "regressor"]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters by name. `deep` is ignored, as there are no nested estimators."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={value}"
            for field in fields(self)
            if (value := repr(getattr(self, field.name))) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        is_classifier = self._estimator_type == "classifier"
        return Tags(
            self._estimator_type,
            TargetTags(required=True),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else RegressorTags(),
            input_tags=InputTags(allow_nan=bool(self.get_params()["impute"])),
        )

    def get_metadata_routing(self) -> Any:
        """Return the routing requests for `groups` in `fit` and `sample_weight` in `score`."""
        from sklearn.base import clone
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):  # scikit-learn's `clone` carries over an attribute of this name
            return clone(self._metadata_request, safe=False)
        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="groups", alias=False)
        request.score.add_request(param="sample_weight", alias=None)
        return request

    def set_fit_request(self, *, groups: bool | str | None) -> Self:
        """Set whether a meta-estimator passes `groups` to `fit`. A string is an alias; None rejects `groups`."""
        return self._set_metadata_request("fit", "groups", groups)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether a meta-estimator passes `sample_weight` to `score`. The values are as for `set_fit_request`."""
        return self._set_metadata_request("score", "sample_weight", sample_weight)

    def _set_metadata_request(self, method: str, param: str, alias: bool | str | None) -> Self:
        """Store `alias` as the routing request for the parameter `param` of `method`."""
        self._metadata_request: Any = self.get_metadata_routing()
        getattr(self._metadata_request, method).add_request(param=param, alias=alias)
        return self
