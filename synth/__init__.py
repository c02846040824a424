"""Texture synthesis, object removal and classification on one nearest-neighbor engine.

Each public name is imported on first use.
"""

from typing import TYPE_CHECKING

from synth.runtime.lazy import make_lazy_exports

if TYPE_CHECKING:
    from synth.completion.api import complete as complete
    from synth.completion.burst.api import clear as clear
    from synth.completion.library.search import Library as Library
    from synth.completion.result import Cleared as Cleared
    from synth.completion.result import Completion as Completion
    from synth.inpainting.api import Filled as Filled
    from synth.inpainting.api import fill as fill
    from synth.inpainting.api import fill_alternatives as fill_alternatives
    from synth.materials.loading import Material as Material
    from synth.materials.loading import read_material as read_material
    from synth.materials.normal_maps import NormalMap as NormalMap
    from synth.preprocessing.illumination import flatten as flatten
    from synth.preprocessing.illumination import level as level
    from synth.preprocessing.rectification import find_view as find_view
    from synth.preprocessing.rectification import straighten as straighten
    from synth.preprocessing.resampling import View as View
    from synth.runtime.errors import InputError as InputError
    from synth.runtime.threads import set_threads as set_threads
    from synth.texture.api import grow as grow
    from synth.texture.api import tile as tile
    from synth.texture.result import Grown as Grown
    from synth.texture.source_map import SourceMap as SourceMap

_HOMES = {
    "InputError": "runtime.errors",
    "set_threads": "runtime.threads",
    "grow": "texture.api",
    "tile": "texture.api",
    "flatten": "preprocessing.illumination",
    "level": "preprocessing.illumination",
    "straighten": "preprocessing.rectification",
    "find_view": "preprocessing.rectification",
    "View": "preprocessing.resampling",
    "Grown": "texture.result",
    "NormalMap": "materials.normal_maps",
    "read_material": "materials.loading",
    "Material": "materials.loading",
    "SourceMap": "texture.source_map",
    "fill": "inpainting.api",
    "fill_alternatives": "inpainting.api",
    "Filled": "inpainting.api",
    "clear": "completion.burst.api",
    "Cleared": "completion.result",
    "Library": "completion.library.search",
    "complete": "completion.api",
    "Completion": "completion.result",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = make_lazy_exports(__name__, _HOMES)
