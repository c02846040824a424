"""`synth grow`."""

from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import synth
from synth.commands.options import INPUT_PATH_TYPE, PATH_TYPE, check_mutually_exclusive, make_output_option
from synth.commands.terminal import notify_on_compile
from synth.commands.texture.options import TextureCommand, TextureOptions, parse_size, texture_options
from synth.runtime.errors import InputError

if TYPE_CHECKING:
    from synth.commands.texture.job import TextureJob
    from synth.texture.source_map import SourceMap


@click.command(cls=TextureCommand, short_help="Grow more of a texture.")
@click.argument("examples", nargs=-1, required=True, type=PATH_TYPE, metavar="EXAMPLE...")
@make_output_option("The file to write (default: NAME_grown.png). For a material or --each, a directory.")
@click.option(
    "--size",
    callback=parse_size,
    metavar="WxH",
    help="The result's size (default: twice the example's, or the guide's).",
)
@click.option(
    "--method",
    type=click.Choice(["patches", "efros-leung"]),
    help="Patch quilting (the default), or per-pixel sampling.",
)
@click.option("--window", type=int, metavar="N", help="Patch or window size in pixels (default: automatic).")
@click.option(
    "--guide",
    type=INPUT_PATH_TYPE,
    nargs=2,
    metavar="FROM TO",
    help="A label or grayscale map of the example, and one of the result.",
)
@click.option("--like", type=INPUT_PATH_TYPE, metavar="PICTURE", help="Render this image in the example's texture.")
@click.option("--strength", type=float, metavar="0..1", help="How closely to follow --guide or --like (default: 0.5).")
@click.option(
    "--use-map",
    type=INPUT_PATH_TYPE,
    metavar="PATH",
    help="Apply a saved source map, also to maps at an integer multiple of the size.",
)
@click.option("--tile", is_flag=True, help="Tile seamlessly along both axes.")
@click.option("--matching", is_flag=True, help="Give all --variants of a tile identical, interchangeable borders.")
@texture_options
def grow(
    examples: tuple[Path, ...],
    size: tuple[int, int] | None,
    method: Literal["patches", "efros-leung"] | None,
    window: int | None,
    guide: tuple[Path, Path] | None,
    like: Path | None,
    strength: float | None,
    tile: bool,
    tile_x: bool,
    tile_y: bool,
    **shared_options: Any,
) -> None:
    """Grow a texture from EXAMPLE: an image, or a directory of a material's maps. Several are mixed equally.

    \b
      synth grow bricks.png
      synth grow bricks.png --size 2048x1024 --tile --preview
      synth grow snapshot.jpg --straighten --flatten --tile --size 2048
      synth grow gravel.png --tile --variants 4 --matching --preview
      synth grow bark/ --size 4096 --tile --mirror -o bark_4k/
      synth grow rock.png --guide rock_labels.png plan.png
    """
    options = TextureOptions(**shared_options)
    wraps = tile or tile_x or tile_y
    if tile and tile_x != tile_y:
        check_mutually_exclusive("--tile", {"--tile-x": tile_x, "--tile-y": tile_y})
    if options.matching:
        check_mutually_exclusive(
            "--matching", {"--guide": guide, "--like": like, f"--method {method}": method == "efros-leung"}
        )
        if not wraps or options.variants < 2:
            raise InputError("--matching is for several tiles, so it needs --tile and --variants N")
    if guide:
        check_mutually_exclusive(
            "--guide", {"--like": like, "--each": options.is_batch, "several examples": len(examples) > 1}
        )
    if options.use_map:
        layout_options = {"--size": size, "--method": method, "--window": window, "--guide": guide, "--like": like}
        layout_options |= {"--strength": strength is not None, "--tile": wraps, "--variants": options.variants > 1}
        layout_options |= {f"--{name}": shared_options[name] for name in ("mirror", "turn", "animate", "seed")}
        layout_options |= {f"--no-{name}": not shared_options[name] for name in ("blend", "stretch")}
        # --flatten and --straighten use the mask.
        layout_options |= {"--avoid": bool(options.avoid) and not (options.flatten or options.straighten)}
        check_mutually_exclusive("--use-map", layout_options)
        from synth.texture.source_map import SourceMap

        run_job = partial(_apply_source_map, options.use_map, SourceMap.load(options.use_map))
    else:
        axes = tile or (tile_x and tile_y) or ("x" if tile_x else "y" if tile_y else False)
        arguments = {"shape": size, "method": method or "patches", "window": window, "tile": axes, "strength": strength}
        run_job = partial(
            _run_grow_job, guide, like, arguments | {"border_seed": options.seed if options.matching else None}
        )
    from synth.commands.texture.batch import run_texture_jobs

    run_texture_jobs(examples, "grown", options, run_job, [*(guide or ()), *filter(None, [like, options.use_map])])


def _run_grow_job(
    guide: tuple[Path, Path] | None, like: Path | None, arguments: dict[str, Any], job: TextureJob
) -> list[Path]:
    """Run `synth.grow` with the keyword `arguments`, and return the paths of the written files.

    `guide` is the guide map of the example and that of the result. `like` is the target image of a texture transfer.
    """
    from synth.commands.loading import load_image, load_normalized_image
    from synth.materials.loading import MaterialMap, check_map_sizes
    from synth.texture.api import compute_default_shape

    guides, target = None, load_normalized_image(like) if like else None
    if guide:
        source_guide, target_guide = map(load_image, guide)
        check_map_sizes([job.materials[0][0], MaterialMap(guide[0], None, source_guide)])
        view = job.examples[0].rectified_view
        guides = view.apply(source_guide.pixels) if view else source_guide.pixels, target_guide.pixels
    shape, sizing_image = arguments["shape"], guides[1] if guides else target
    if not shape and sizing_image is not None:
        shape = sizing_image.shape[:2]
    elif not shape:  # a lower bound, because a texture that tiles along one axis may not be a strip
        strip_axis = {"x": 0, "y": 1}.get(arguments["tile"])
        shape = compute_default_shape(job.texture_maps[0][0].image.shape[:2], strip_axis)
    job.check_output_shapes(repeat(shape))
    return job.run("Growing", partial(synth.grow, guide=guides, like=target, **arguments))


def _apply_source_map(path: Path, source_map: SourceMap, job: TextureJob) -> list[Path]:
    """Render the examples through `source_map`, loaded from `path`, and return the paths of the written files."""
    scales = (max(1, len(map_group[0].image) // source_map.example_shapes[0][0]) for map_group in job.texture_maps)
    job.check_output_shapes([size * scale for size in source_map.index.shape] for scale in scales)
    images = []
    with notify_on_compile(), job.outputs:
        for map_group, material_maps in zip(job.texture_maps, zip(*job.materials, strict=True), strict=True):
            try:
                images.append(source_map.apply(map_group))
            except InputError as error:
                names = ", ".join(str(entry.path) for entry in material_maps)
                raise InputError(f"cannot apply {path} to {names}: {error}") from error
        job.stage_variant(0, images, source_map)
        return job.outputs.publish()
