"""OpenEXR, whose layers may be prefixes of channel names, parts of the file, or both."""

import re
import struct
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from synth.imaging.arrays import ImageArray, has_alpha
from synth.imaging.io import dropped_content, oiio, profiles
from synth.imaging.io.metadata import Metadata, Picture
from synth.imaging.io.tags import attributes
from synth.imaging.io.tags.scope import Scope
from synth.runtime.errors import InputError
from synth.runtime.threads import parallel_map

# Names that renderers use.
_COMBINED_PASS_PATTERN = re.compile(r"(.*\.)?(combined|beauty|rgba?|c|finalimage)", re.IGNORECASE)
_COLOR_NAMES = (("r", "g", "b"), ("red", "green", "blue"), ("x", "y", "z"), ("y",))
_ALPHA_NAMES = ("a", "alpha")
_DEFAULT_CHANNEL_NAMES = ("Y", "YA", "RGB", "RGBA")
_BLOCK_ROWS = 16  # of ZIP compression


class RenderPass(NamedTuple):
    """One layer of an EXR file: a group of channels within one part."""

    name: str  # empty for the file's main channels
    part_index: int
    channel_indices: dict[str, int]  # indices in the part, by lowercase channel name without the layer prefix

    def get_color_channels(self) -> list[int]:
        """Return the indices of the color channels, or an empty list for a pass such as depth."""
        names = next((names for names in _COLOR_NAMES if self.channel_indices.keys() >= set(names)), ())
        return [self.channel_indices[name] for name in names]

    def get_image_channels(self) -> list[int]:
        """Return the indices of the color channels (or else of the first 1 or 3 channels), followed by alpha."""
        alpha = [index for name, index in self.channel_indices.items() if name in _ALPHA_NAMES][:1]
        others = [index for index in self.channel_indices.values() if index not in alpha]
        return (self.get_color_channels() or others[: 3 if len(others) >= 3 else 1]) + alpha


def read_exr(file: BinaryIO, name: str) -> Picture:
    """Read the combined pass of an EXR file, with its attributes and windows."""
    with oiio.open_image_input(file, name) as reader:
        specs: list[Any] = []
        while reader.seek_subimage(len(specs), 0):
            specs.append(reader.spec(len(specs)))
        passes = _list_passes(specs)
        selected_pass = _select_combined_pass(passes, name)
        channel_indices, spec = selected_pass.get_image_channels(), specs[selected_pass.part_index]
        if spec.deep:
            raise InputError(f"cannot read {name}: it is a deep EXR, with multiple samples per pixel; flatten it first")
        image, warnings = oiio.read_channels(reader, selected_pass.part_index, channel_indices, name)
        warnings += ["the mipmaps"] * reader.seek_subimage(selected_pass.part_index, 1)
    warnings += dropped_content.format_warning(
        "the other passes", (render_pass.name or "main" for render_pass in passes if render_pass is not selected_pass)
    )
    unused = (
        spec.channelnames[index] for index in selected_pass.channel_indices.values() if index not in channel_indices
    )
    warnings += dropped_content.format_warning("the further channels", unused)
    exr_attributes = [(attribute.name, str(attribute.type), attribute.value) for attribute in spec.extra_attribs]
    # OpenImageIO reports `envmap` as a texture format. The other formats describe tiles and mipmaps, which are dropped.
    exr_attributes = [item for item in exr_attributes if item[0] != "textureformat" or "Environment" in str(item[2])]
    primaries = spec.getattribute("chromaticities")
    has_primaries = np.shape(primaries) == (8,) and len(channel_indices) >= 3
    metadata = Metadata(
        icc=profiles.make_linear_profile(primaries) if has_primaries else None,
        exr=tuple(attribute for attribute in exr_attributes if attributes.is_in_scope(attribute[0], Scope.GEOMETRY)),
        exr_window=(spec.x, spec.y, spec.full_x, spec.full_y, spec.full_width, spec.full_height),
        exr_channels=tuple(spec.channelnames[index] for index in channel_indices),
        is_premultiplied=True,
        shape=image.shape[:2],
    )
    return Picture(
        image, metadata, (*warnings, *attributes.list_warnings(attribute[0] for attribute in exr_attributes))
    )


def _list_passes(specs: list[Any]) -> list[RenderPass]:
    """Group the channels of all parts into render passes."""
    channels_by_layer: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    for part_index, spec in enumerate(specs):
        part_name = spec.get_string_attribute("name") if len(specs) > 1 else ""
        for index, channel in enumerate(spec.channelnames):
            layer, _, suffix = channel.rpartition(".")
            channels_by_layer[layer or part_name, part_index][suffix.lower()] = index
    return [RenderPass(layer, part_index, channels) for (layer, part_index), channels in channels_by_layer.items()]


def _select_combined_pass(passes: list[RenderPass], name: str) -> RenderPass:
    """Return the main channels, else the pass with a combined-pass name, else the only pass. Raise if ambiguous."""
    color_passes = [render_pass for render_pass in passes if render_pass.get_color_channels()] or passes
    main = [render_pass for render_pass in color_passes if not render_pass.name]
    candidates = (
        main
        or [render_pass for render_pass in color_passes if _COMBINED_PASS_PATTERN.fullmatch(render_pass.name)]
        or color_passes
    )
    if len(candidates) > 1:
        (description,) = dropped_content.format_warning(
            "any of its passes", (render_pass.name for render_pass in candidates)
        )
        raise InputError(f"cannot read {name}: {description} could be the image; export one pass to a separate file")
    return candidates[0]


def write_exr(file: BinaryIO, image: ImageArray, metadata: Metadata) -> None:
    """Write a ZIP-compressed scanline EXR.

    OpenImageIO makes only the header, because OpenEXR's thread pool belongs to the host program and hangs a forked
    process.
    """
    image = np.atleast_3d(image)
    names, block_tops = _select_channel_names(image, metadata.exr_channels), range(0, len(image), _BLOCK_ROWS)
    channel_order = sorted(range(len(names)), key=names.__getitem__)
    first_row = metadata.exr_window[1] if metadata.exr_window else 0
    blocks = parallel_map(
        lambda top: _compress_block(image[top : top + _BLOCK_ROWS], channel_order, first_row + top), block_tops
    )
    header = _build_header(image, names, metadata)
    offsets = np.cumsum([len(header), *map(len, blocks[:-1])]).astype("<u8")
    file.write(header[: -offsets.nbytes] + offsets.tobytes())
    file.writelines(blocks)


def _build_header(image: ImageArray, names: tuple[str, ...], metadata: Metadata) -> bytes:
    """Return the header, followed by a zeroed block offset table."""
    import OpenImageIO

    height, width, channel_count = image.shape
    spec = OpenImageIO.ImageSpec(width, height, channel_count, "half" if image.itemsize == 2 else "float")
    spec.channelnames = names
    spec.alpha_channel = channel_count - 1 if has_alpha(image) else -1
    for attribute in metadata.exr or ():
        spec.attribute(*attribute)
    if metadata.exr_window:
        spec.x, spec.y, spec.full_x, spec.full_y, spec.full_width, spec.full_height = metadata.exr_window
    spec["compression"] = "zip"
    spec["openexr:levelmode"] = 0  # one level: an environment map would default to mipmaps
    with TemporaryDirectory() as directory:
        path = Path(directory, "picture.exr")
        writer: Any = OpenImageIO.ImageOutput.create("openexr")
        is_written = writer.open(str(path), spec) and writer.close()
        header = path.read_bytes() if is_written else b""
        if not header.endswith(bytes(8 * len(range(0, height, _BLOCK_ROWS)))):
            raise InputError(f"cannot write an EXR file in {directory}: {writer.geterror() or 'truncated header'}")
    return header


def _compress_block(rows: ImageArray, channel_order: list[int], top: int) -> bytes:
    """Encode a ZIP block: rows with planar channels, split into even and odd bytes, delta-coded and deflated.

    `top` is the y coordinate of the first row in the file, and `channel_order` the stored order of the channels.
    """
    raw_bytes = (
        np.ascontiguousarray(rows.transpose(0, 2, 1)[:, channel_order], rows.dtype.newbyteorder("<"))
        .ravel()
        .view(np.uint8)
    )
    reordered = np.concatenate([raw_bytes[::2], raw_bytes[1::2]])
    reordered[1:] -= reordered[:-1] + np.uint8(128)
    compressed = isal_zlib.compress(reordered.data, 3)
    # Readers detect raw data by its length.
    content = compressed if len(compressed) < len(raw_bytes) else raw_bytes.tobytes()
    return struct.pack("<ii", top, len(content)) + content


def _select_channel_names(image: ImageArray, input_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `input_names`, or the default names in the same layer if the channel count has changed."""
    if len(input_names) == image.shape[2]:
        return input_names
    prefix = "".join(input_names[0].rpartition(".")[:2]) if input_names else ""
    return tuple(prefix + name for name in _DEFAULT_CHANNEL_NAMES[image.shape[2] - 1])
