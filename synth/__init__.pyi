from .completion.api import complete
from .completion.burst.api import clear
from .completion.library.search import Library
from .completion.result import Cleared, Completion
from .inpainting.api import Filled, fill, fill_alternatives
from .materials.loading import Material, read_material
from .materials.normal_maps import NormalMap
from .preprocessing.illumination import flatten, level
from .preprocessing.rectification import find_view, straighten
from .preprocessing.resampling import View
from .runtime.errors import InputError
from .runtime.threads import set_threads
from .texture.api import grow, tile
from .texture.result import Grown
from .texture.source_map import SourceMap

__all__ = [
    "Cleared",
    "Completion",
    "Filled",
    "Grown",
    "InputError",
    "Library",
    "Material",
    "NormalMap",
    "SourceMap",
    "View",
    "clear",
    "complete",
    "fill",
    "fill_alternatives",
    "find_view",
    "flatten",
    "grow",
    "level",
    "read_material",
    "set_threads",
    "straighten",
    "tile",
]
