"""Benchmark reading and writing large images against Pillow and OpenImageIO, and the overhead of batch fills."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO
from PIL import Image, ImageOps

import synth
from benchmarks.measure import (
    measure_peak_megabytes,
    measure_seconds,
    measure_thread_speedup,
    parse_arguments,
    print_header,
    print_row,
)
from synth.imaging.arrays import ImageArray
from synth.imaging.files import read_picture, read_thumbnail, write_picture
from synth.imaging.masks import read_mask


def pad_symmetric(image: ImageArray, height: int, width: int) -> ImageArray:
    """Enlarge `image` to (height, width) by mirror padding, which preserves its local statistics."""
    margins = [(0, height - len(image)), (0, width - image.shape[1]), (0, 0)]
    return np.pad(image, margins[: image.ndim], "symmetric")


def make_sample_images(data_directory: Path) -> dict[str, ImageArray]:
    photo = pad_symmetric(read_picture(data_directory / "large/Bridge_by_Sander_Klootwijk.jpg").pixels, 4000, 6000)
    albedo = read_picture(data_directory / "materials/bark/albedo.jpg").pixels
    height = read_picture(data_directory / "materials/metal_plate_16bit/metal_plate_disp_1k.png").pixels
    low_bits = np.random.default_rng(0).integers(0, 256, photo.shape, np.uint8)
    return {
        "24 MP, 8-bit.png": photo,
        "24 MP, 8-bit.tif": photo,
        "24 MP, 16-bit.png": (photo_16bit := photo * np.uint16(256) + low_bits),
        "24 MP, 16-bit.tif": photo_16bit,
        "4096 px albedo.png": pad_symmetric(albedo, 4096, 4096),
        "4096 px 16-bit height.png": pad_symmetric(height, 4096, 4096),
        "4096 px half float.exr": pad_symmetric((albedo / 255).astype(np.float16), 4096, 4096),
    }


def get_peer_codec(path: Path, image: ImageArray) -> tuple[str, Callable[[], Any], Callable[[], Any]]:
    """Return the name, writer and reader of the peer: Pillow for 8-bit images, otherwise OpenImageIO."""
    if image.dtype == np.uint8:
        options = {"compression": "tiff_adobe_deflate"} if path.suffix == ".tif" else {}
        return "Pillow", lambda: Image.fromarray(image).save(path, **options), lambda: np.array(Image.open(path))
    buffer = OpenImageIO.ImageBuf(np.atleast_3d(image))

    def read() -> Any:
        return OpenImageIO.ImageInput.open(str(path)).read_image(buffer.spec().format)

    return "OpenImageIO", lambda: buffer.write(str(path)), read


def benchmark_writing(data_directory: Path, temp_directory: Path) -> None:
    print_header("write", "seconds", "peer", "its seconds", "times faster", "size / peer's", "peak MB", "thread gain")
    for name, image in make_sample_images(data_directory).items():
        synth_path, peer_path = temp_directory / name, temp_directory / f"peer {name}"

        def write(path: Path = synth_path, image: ImageArray = image) -> None:
            path.unlink(missing_ok=True)
            write_picture(path, image)

        peer_name, peer_write, _ = get_peer_codec(peer_path, image)
        elapsed, peer_elapsed = measure_seconds(write, 2), measure_seconds(peer_write, 1)
        size_ratio = synth_path.stat().st_size / peer_path.stat().st_size
        print_row(
            name,
            elapsed,
            peer_name,
            peer_elapsed,
            peer_elapsed / elapsed,
            size_ratio,
            measure_peak_megabytes(write),
            measure_thread_speedup(write, 1),
        )


def benchmark_reading(data_directory: Path, temp_directory: Path) -> None:
    print_header("read", "seconds", "bare decoder", "its seconds", "synth / decoder")

    def compare_readers(name: str, synth_read: Callable[[], Any], peer_name: str, peer_read: Callable[[], Any]) -> None:
        elapsed, peer_elapsed = measure_seconds(synth_read, 2), measure_seconds(peer_read, 2)
        print_row(name, elapsed, peer_name, peer_elapsed, elapsed / peer_elapsed)

    images = make_sample_images(data_directory)
    for name, image in images.items():
        path = write_picture(temp_directory / name, image)
        peer_name, _, peer_read = get_peer_codec(path, image)
        compare_readers(name, lambda path=path: read_picture(path), peer_name, peer_read)
    jpeg, exif = temp_directory / "photo.jpg", Image.Exif()
    for name, orientation in (("24 MP JPEG", 1), ("24 MP JPEG, rotated", 6)):
        exif[274] = orientation
        Image.fromarray(images["24 MP, 8-bit.png"]).save(jpeg, quality=92, exif=exif)
        compare_readers(
            name, lambda: read_picture(jpeg), "Pillow", lambda: np.array(ImageOps.exif_transpose(Image.open(jpeg)))
        )

    def decode_draft() -> None:
        with Image.open(jpeg) as image:
            image.draft("RGB", (128, 128))
            image.load()

    compare_readers("its thumbnail", lambda: read_thumbnail(jpeg, 128), "Pillow, draft", decode_draft)
    disc = (np.hypot(*np.ogrid[-2000:2000, -3000:3000]) < 500) * np.uint8(255)
    for name, mask in (("24 MP grey mask.png", disc), ("24 MP RGBA mask.png", np.dstack([disc] * 4))):
        path = write_picture(temp_directory / name, mask)
        compare_readers(name, lambda path=path: read_mask(path, disc.shape), "Pillow", get_peer_codec(path, mask)[2])


def benchmark_batch(data_directory: Path, temp_directory: Path) -> None:
    print_header("30 photos of 481x321", "seconds")
    photos = sorted((data_directory / "holes").glob("*.jpg"))
    images = [read_picture(photo).pixels for photo in photos]
    masks = [read_picture(photo.with_name(f"{photo.stem}_mask.png")).pixels > 0 for photo in photos]
    synth.fill(images[0], masks[0])
    print_row("`synth.fill` alone", measure_seconds(lambda: list(map(synth.fill, images, masks, strict=True)), 1))
    command = [sys.executable, "-m", "synth", "fill", data_directory / "holes", "-o", temp_directory / "filled"]
    for name in ("`synth fill FOLDER`, the whole process", "the same again, with all done"):
        print_row(name, measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1))


def benchmark_scaling(data_directory: Path, temp_directory: Path) -> None:
    print_header("`synth fill`, JPEG to PNG, a 300 px hole", "seconds", "peak MB of the process")
    source, photo, mask = (
        read_picture(data_directory / "large/Dune.jpg").pixels,
        temp_directory / "photo.jpg",
        temp_directory / "mask.png",
    )
    # A process inherits its parent's peak memory, so it is launched from a small intermediate process.
    launcher_script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    launcher_script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [
        sys.executable,
        "-c",
        launcher_script,
        sys.executable,
        "-m",
        "synth",
        "fill",
        photo,
        mask,
        "-o",
        temp_directory,
    ]
    for height, width in ((1200, 2000), (4000, 6000), (12240, 16320)):
        Image.fromarray(pad_symmetric(source, height, width)).save(photo, quality=90)
        hole_mask = np.zeros((height, width), np.uint8)
        hole_mask[600:900, 800:1100] = 255
        write_picture(mask, hole_mask)
        outputs: list[bytes] = []
        elapsed = measure_seconds(
            lambda outputs=outputs: outputs.append(subprocess.check_output(command, stderr=subprocess.DEVNULL)), 2
        )
        print_row(f"{height * width / 1e6:.3g} MP", elapsed, int(outputs[-1].split()[-1]) / 1e3)


if __name__ == "__main__":
    parts = {
        "writing": benchmark_writing,
        "reading": benchmark_reading,
        "batch": benchmark_batch,
        "scale": benchmark_scaling,
    }
    options = parse_arguments(__doc__, parts)
    for part in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            parts[part](options.data, Path(directory))
