from .factory import build_index
from .patches.windows import WindowSearch
from .registry import INDEXES, METRICS
from .vectors.index import Index
from .vectors.kmeans import Clusters, kmeans
from .vectors.stream import scan_bytes

__all__ = ["INDEXES", "METRICS", "Clusters", "Index", "WindowSearch", "build_index", "kmeans", "scan_bytes"]
