"""Nearest-neighbor search over vectors and image patches. Submodules are imported lazily, on first access."""

from typing import TYPE_CHECKING

from synth.runtime.lazy import make_lazy_exports

if TYPE_CHECKING:
    from synth.neighbors.factory import build_index as build_index
    from synth.neighbors.patches.windows import WindowSearch as WindowSearch
    from synth.neighbors.registry import INDEXES as INDEXES
    from synth.neighbors.registry import METRICS as METRICS
    from synth.neighbors.vectors.index import Index as Index
    from synth.neighbors.vectors.kmeans import Clusters as Clusters
    from synth.neighbors.vectors.kmeans import kmeans as kmeans
    from synth.neighbors.vectors.stream import scan_bytes as scan_bytes

_EXPORT_MODULES = {
    "INDEXES": "registry",
    "build_index": "factory",
    "Clusters": "vectors.kmeans",
    "kmeans": "vectors.kmeans",
    "Index": "vectors.index",
    "METRICS": "registry",
    "scan_bytes": "vectors.stream",
    "WindowSearch": "patches.windows",
}
__all__ = list(_EXPORT_MODULES)
__getattr__, __dir__ = make_lazy_exports(__name__, _EXPORT_MODULES)
