"""`synth tile`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from synth.commands.options import PATH_TYPE, make_output_option
from synth.commands.texture.options import TextureCommand, TextureOptions, texture_options
from synth.runtime.errors import InputError


@click.command(cls=TextureCommand, short_help="Make an image tile seamlessly.")
@click.argument("image_paths", nargs=-1, required=True, type=PATH_TYPE, metavar="PICTURE")
@make_output_option("The file to write (default: NAME_tiled.png). For a material or --each, a directory.")
@texture_options
def tile(image_paths: tuple[Path, ...], tile_x: bool, tile_y: bool, **shared_options: Any) -> None:
    """Make PICTURE, or a directory of a material's maps, tile. Only borders change; a pattern is cropped to fit.

    \b
      synth tile gravel.jpg --preview
      synth tile wall.jpg --straighten --flatten --tile-x
      synth tile bark/ -o bark_tiled/
      synth tile photos/ --each -o tiles/
    """
    options = TextureOptions(**shared_options)
    if len(image_paths) > 1 and not options.is_batch:
        raise InputError("tile takes one image; for several, give --each")
    import synth
    from synth.commands.texture.batch import run_texture_jobs
    from synth.commands.texture.job import TextureJob
    from synth.texture.api import check_min_tile_size

    def run_job(job: TextureJob) -> list[Path]:
        """Check the example's size, run `synth.tile`, and return the paths of the written files."""
        check_min_tile_size(job.texture_maps[0][0].image.shape, str(job.example_paths[0]))
        return job.run("Tiling", partial(synth.tile, axis=None if tile_x == tile_y else "x" if tile_x else "y"))

    run_texture_jobs(image_paths, "tiled", options, run_job)
