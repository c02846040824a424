"""The `synth demo` command. Each demo is a module in `demos` with a function `run(presenter, data)`."""

from importlib import import_module
from pathlib import Path

import click

from synth.commands.options import PATH_TYPE, make_output_option, threads_option
from synth.runtime.errors import InputError

DEMOS = ("fruit", "digits", "dimensions", "texture", "fill", "scene")


@click.command(short_help="Teach nearest neighbors, with short lessons and plots.")
@click.argument("name", type=click.Choice(DEMOS, case_sensitive=False), required=False, metavar="[NAME]")
@click.option("--data", type=PATH_TYPE, metavar="PATH", help="Run on this data instead of the bundled data.")
@make_output_option("The directory for the plots (default: synth-demo).")
@threads_option
def demo(name: str | None, data: Path | None, output: Path | None) -> None:
    """Print a short lesson on nearest neighbors and save its plots. It needs no network. With no NAME, all run.

    \b
    NAME        shows                                    --data takes
    fruit       decision regions, distances, scaling     a table with width and height
    digits      handwriting, choosing k, condensing      USPS's zip.train or MNIST's train-images
    dimensions  the curse of dimensionality
    texture     growing a texture pixel by pixel         an image
    fill        removing an object from a photo          a photo with NAME_mask.png beside it
    scene       filling a hole from other photos         a directory of photos
    """
    if data and name in (None, "dimensions"):
        raise InputError(
            f"the demo {name} generates its data, so --data does not apply"
            if name
            else "--data requires the NAME of one demo"
        )

    from synth.commands.demos.presenter import DemoPresenter
    from synth.commands.terminal import notify_on_compile
    from synth.learn.plots.style import use_plot_style

    with use_plot_style(), notify_on_compile():
        for demo_name in [name] if name else DEMOS:
            presenter = DemoPresenter(demo_name, output or Path("synth-demo"))
            import_module(f"synth.commands.demos.{demo_name}").run(presenter, data)
