"""Runs the examples in the manual. `python docs/examples.py` regenerates every image that they produce.

A page's `sh` and `python` blocks run in order, in a directory that holds only `assets/`. A link to
`pictures/NAME.jpg` or `pictures/NAME.webp` is made from the `NAME.png` or `NAME.webp` that they write.
"""

import contextlib
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from synth.commands import cli
from synth.imaging.color import to_display
from synth.imaging.files import read_picture

DOCS = Path(__file__).resolve().parent
PAGES = sorted(DOCS.glob("*.md"))
MAX_IMAGE_SIZE_PX = 1400


def run_page(page: Path, directory: Path) -> None:
    """Run the examples of `page` in the empty `directory`."""
    shutil.copytree(DOCS.parent / "assets", directory / "assets")
    namespace: dict[str, object] = {}
    with contextlib.chdir(directory):
        for language, code in re.findall(
            r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
        ):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                continue
            for line in code.replace("\\\n", " ").splitlines():
                _run_line(line)


def _run_line(line: str) -> None:
    arguments = [str(match) for argument in shlex.split(line, comments=True) for match in _expand_glob(argument)]
    if arguments[:1] == ["synth"]:  # in this process, which saves a start-up for each line
        if status := cli.main(arguments[1:], "synth", standalone_mode=False):
            raise RuntimeError(f"{line} ended with status {status}")
    elif arguments:
        subprocess.run(line, shell=True, check=True)


def _expand_glob(argument: str) -> list[Path] | list[str]:
    return sorted(Path().glob(argument)) if "*" in argument else [argument]


def find_linked_images(page: Path) -> list[str]:
    return re.findall(r"pictures/([\w.-]+\.(?:jpg|webp))", page.read_text("utf-8"))


def main() -> None:
    for page in PAGES:
        with tempfile.TemporaryDirectory() as directory:
            run_page(page, Path(directory))
            for name in find_linked_images(page):
                target = DOCS / "pictures" / name
                for output_path in Path(directory).rglob(
                    target.with_suffix(".png").name if target.suffix == ".jpg" else name
                ):
                    if output_path.suffix == ".webp":
                        shutil.copyfile(output_path, target)
                        continue
                    picture = read_picture(output_path)
                    image = Image.fromarray(to_display(picture.pixels, picture.metadata.icc))
                    image.thumbnail((MAX_IMAGE_SIZE_PX, MAX_IMAGE_SIZE_PX), Image.Resampling.LANCZOS)
                    image.save(target, quality=85, optimize=True)


if __name__ == "__main__":
    main()
