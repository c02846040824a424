"""The `synth paint` command, which serves the web UI."""

from contextlib import suppress
from pathlib import Path
from threading import Event

import click

from synth.commands.options import PATH_TYPE, HiddenRangeOption, threads_option

_WARMUP_TIMEOUT_SECONDS = 4  # enough to load cached kernels; compilation continues in the background
_BROWSER_TIMEOUT_SECONDS = 60


@click.command()
@click.argument("photo", type=PATH_TYPE, required=False)
@click.option(
    "--library", type=PATH_TYPE, metavar="FOLDER", help="Also fill from these photos: a directory or its index."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    cls=HiddenRangeOption,
    help="Default: any free port.",
)
@click.option("--no-browser", is_flag=True, help="Print the URL without opening it.")
@threads_option
def paint(photo: Path | None, library: Path | None, port: int, no_browser: bool) -> None:
    """Remove objects from a photo by painting over them in the browser.

    Serves a page on localhost until Ctrl-C. PHOTO is never modified: save the result from the page. Every edit is
    stored, so opening the same photo resumes its session. A second tab grows textures.
    """
    from synth.commands.loading import load_library
    from synth.commands.terminal import print_result, print_warning
    from synth.web.app_state import AppState
    from synth.web.server import serve_in_background
    from synth.web.uploaded_file import UploadedFile

    upload = UploadedFile.from_bytes(photo.name, photo.read_bytes()) if photo else None
    app_state = AppState(load_library(library) if library else None)
    with serve_in_background(app_state, port) as url:
        if upload:
            app_state.open_session("photo", upload)
        else:
            app_state.repository.prune()  # `open_session` also prunes
        if app_state.notification:
            print_warning(app_state.notification["text"])
        app_state.warm_up(_WARMUP_TIMEOUT_SECONDS)
        print_result(url)
        print_warning(f"Save from the page, and stop with Ctrl-C. Edits are stored in {app_state.repository.root}")
        if not no_browser:
            _open_browser(url, app_state.client_connected)
        Event().wait()  # until Ctrl-C, which interrupts a wait on Windows too since Python 3.14


def _open_browser(url: str, client_connected: Event) -> None:
    """Open `url` through a private redirect file, because other users could read the token on a command line.

    The file stays in the home directory until the page connects: Ubuntu's browsers can read neither hidden nor
    temporary directories.
    """
    import webbrowser
    from tempfile import TemporaryDirectory

    with suppress(OSError), TemporaryDirectory(prefix="synth-paint-", dir=Path.home()) as directory:
        redirect_path = Path(directory, "open.html")
        redirect_path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">')
        if webbrowser.open(redirect_path.as_uri()):
            client_connected.wait(_BROWSER_TIMEOUT_SECONDS)
