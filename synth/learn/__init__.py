"""k-nearest-neighbor estimators with the scikit-learn API. Exports are imported lazily."""

from typing import TYPE_CHECKING

from synth.runtime.lazy import make_lazy_exports

if TYPE_CHECKING:
    from synth.learn.classifier import KNeighborsClassifier as KNeighborsClassifier
    from synth.learn.condensing import condense as condense
    from synth.learn.cross_validation import cross_validate as cross_validate
    from synth.learn.datasets.file_contents import Format as Format
    from synth.learn.datasets.reading import read_examples as read_examples
    from synth.learn.regressor import KNeighborsRegressor as KNeighborsRegressor

_EXPORT_MODULES = {
    "KNeighborsClassifier": "classifier",
    "KNeighborsRegressor": "regressor",
    "condense": "condensing",
    "cross_validate": "cross_validation",
    "Format": "datasets.file_contents",
    "read_examples": "datasets.reading",
}
__all__ = list(_EXPORT_MODULES)
__getattr__, __dir__ = make_lazy_exports(__name__, _EXPORT_MODULES)
