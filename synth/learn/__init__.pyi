from .classifier import KNeighborsClassifier
from .condensing import condense
from .cross_validation import cross_validate
from .datasets.file_contents import Format
from .datasets.reading import read_examples
from .regressor import KNeighborsRegressor

__all__ = ["Format", "KNeighborsClassifier", "KNeighborsRegressor", "condense", "cross_validate", "read_examples"]
