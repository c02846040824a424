"""Type aliases for NumPy arrays, by dtype."""

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Int32Array = NDArray[np.int32]
type IndexArray = NDArray[np.intp]
