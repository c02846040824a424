"""Location of the bundled textures, photos and tables."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# `_assets` in a wheel, `assets` in a checkout.
ASSETS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "_assets"
    if (_PACKAGE_DIRECTORY / "_assets").is_dir()
    else _PACKAGE_DIRECTORY.parent / "assets"
)
