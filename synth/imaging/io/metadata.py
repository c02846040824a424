"""Image metadata, filtered to the fields that remain valid for an output image."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from synth.imaging.arrays import ORIENTATION_TAG, TRANSPOSED_ORIENTATIONS, ImageArray, Mask, apply_exif_orientation
from synth.imaging.io import dropped_content, profiles
from synth.imaging.io.tags import attributes, exif, iptc, migration, xmp
from synth.imaging.io.tags.ifd import IFD
from synth.imaging.io.tags.scope import Scope


class JpegCoding(NamedTuple):
    """The encoder settings of a JPEG file. Reusing them minimizes the recompression error."""

    quantization_tables: tuple[tuple[int, ...], ...]  # for each component, its 64 quantization steps, row by row
    subsampling: tuple[int, int]  # horizontal and vertical chroma subsampling factors
    is_rgb: bool  # not YCbCr
    is_progressive: bool
    is_optimized: bool  # has custom Huffman tables


@dataclass(frozen=True, eq=False, repr=False)
class GainMap:
    """The HDR gain map of a JPEG file, with the base image that it applies to."""

    image: ImageArray  # upright
    metadata: Metadata  # of the gain map's own JPEG stream
    iso_parameters: bytes | None  # the ISO 21496-1 segment, after its identifier
    apple_maker_note: bytes | None  # reduced to the tags that define the HDR headroom
    base_jpeg: bytes  # not the decoded array, which a caller may edit in place
    hole_mask: Mask | None = None  # in the output image


@dataclass(frozen=True)
class Metadata:
    """The metadata written with an image.

    As returned by `read_picture`, it is valid for an edit of that image: it holds only allowlisted fields, and no
    previews or person tags. Size-dependent fields are dropped on writing if the size has changed.

    Attributes
    ----------
    icc : bytes or None
        The color profile.
    exif, xmp, iptc : bytes or None
        The serialized blocks.
    dpi : (horizontal, vertical) or None
    text : dict
        PNG's text, by keyword.
    comment : str
        The comment of a JPEG or GIF file.
    gain_map : GainMap or None
        A JPEG file's HDR gain map. JPEG output keeps it, inpainted wherever the pixels differ from the input's.
    """

    icc: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)
    png_color: dict[bytes, bytes] = field(default_factory=dict)  # color chunks that substitute for an ICC profile
    exr: tuple[tuple[str, str, Any], ...] | None = None  # an EXR file's attributes: name, type and value
    exr_window: tuple[int, ...] = ()  # data window x, y; display window x, y, width, height
    exr_channels: tuple[str, ...] = ()  # the names of the EXR channels that were read
    is_premultiplied: bool = False  # the colors are already multiplied by alpha
    blank_alpha: bool = False  # the file has an all-zero alpha channel, which `pixels` omits
    extra_samples: tuple[int, ...] = ()  # the values of the TIFF tag ExtraSamples
    color_sample_count: int = 0  # the samples that precede `extra_samples` in the file: 1, 3 or 4
    integer_dtype: str | None = None  # the TIFF's signed or 32-bit sample type; the pixels hold its values as floats
    jpeg: JpegCoding | None = None
    comment: str = ""
    gain_map: GainMap | None = None
    shape: tuple[int, ...] | None = None  # the height and width of the input image

    def for_texture(self) -> Metadata:
        """Return the metadata for a derived texture: color, resolution and credits, but no location or camera.

        Examples
        --------
        >>> Metadata(dpi=(300, 300), text={"Author": "me", "Creation Time": "noon"}).for_texture().text
        {'Author': 'me'}
        """
        return replace(self._filter_to_scope(Scope.CREDIT), jpeg=None, comment="", gain_map=None)

    def with_hole(self, hole: Mask) -> Metadata:
        """Mark a region as replaced, so that the gain map is inpainted there even if the pixel values are unchanged.

        This matters for an object that is clipped to white like its background, and so visible only in HDR.

        Parameters
        ----------
        hole : (H, W) bool array
            The replaced pixels of the output image, such as `Filled.hole`.

        Returns
        -------
        Metadata
        """
        return replace(self, gain_map=self.gain_map and replace(self.gain_map, hole_mask=hole))

    def migrate_fields(self, containers: Collection[str]) -> Metadata:
        """Move descriptive and rights fields to the `containers` (attribute names) that an output format supports.

        Fields that cannot be moved stay in their container, so that the caller can report them.
        """
        if "xmp" not in containers and ("exr" not in containers or self.exr is not None):
            return self
        properties, text, comment = xmp.parse_packet(self.xmp) or [], self.text, self.comment
        original_properties = list(properties)
        if comment and "comment" not in containers and "Comment" not in text:
            text, comment = text | {"Comment": comment}, ""
        migrated = replace(
            self,
            comment=comment,
            iptc=self.iptc if "iptc" in containers else migration.move_iptc_to_xmp(self.iptc, properties),
            text=text if "text" in containers else migration.move_text_to_xmp(text, properties),
            exr=self.exr and migration.move_exr_to_xmp(self.exr, properties),
        )
        if "exr" in containers:
            return replace(migrated, exr=migration.make_exr_attributes(properties, self.exif))
        return replace(
            migrated, xmp=self.xmp if properties == original_properties else xmp.serialize_properties(properties)
        )

    def adapt_to_image(self, image: ImageArray) -> Metadata:
        """Return the metadata that is valid for `image`, whose size or channels may differ from the input file's."""
        scoped = self if self.shape in (None, image.shape[:2]) else self._filter_to_scope(Scope.CAPTURE)
        return replace(scoped, icc=profiles.adapt_profile_to_image(self.icc, image))

    def _filter_to_scope(self, scope: Scope) -> Metadata:
        """Keep the fields within `scope`, and drop the EXR window and the recorded shape."""
        return replace(
            self,
            exif=exif.serialize_in_scope(exif.parse_block(self.exif), scope),
            xmp=xmp.serialize_in_scope(xmp.parse_packet(self.xmp) or [], scope),
            iptc=iptc.serialize_in_scope(self.iptc, scope),
            text={name: text for name, text in self.text.items() if attributes.is_in_scope(name, scope)},
            exr=self.exr and tuple(attribute for attribute in self.exr if attributes.is_in_scope(attribute[0], scope)),
            exr_window=(),
            shape=None,
        )


@dataclass(frozen=True)
class Picture:
    """A decoded image file.

    Attributes
    ----------
    pixels : (H, W) or (H, W, C) array of uint8, uint16 or float
        Upright, at the file's bit depth. With 2 or 4 channels the last is alpha; 5 are CMYK; 6 or more are color
        followed by a TIFF's extra channels.
    metadata : Metadata
    left_out : tuple of str
        The file content that was dropped, such as "all frames but the first".
    lossy : bool
        Whether the file's compression may have altered the values.
    """

    pixels: ImageArray
    metadata: Metadata = field(default_factory=Metadata)
    left_out: tuple[str, ...] = ()
    lossy: bool = False


@dataclass
class RawMetadata:
    """The unfiltered metadata that a decoder finds in a file."""

    icc: bytes | None = None
    exif: IFD = field(default_factory=IFD)
    xmp: bytes | None = None
    iptc: bytes | None = None
    photoshop_resources: dict[int, bytes] = field(default_factory=dict)  # by resource ID
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)
    png_color: dict[bytes, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    comment: bytes = b""
    extended_xmp: bytes | None = None  # the second packet of a JPEG file

    def get_orientation(self) -> int | None:
        """Return the orientation (1 to 8) from EXIF, or else from XMP, or None."""
        if values := self.exif.get_values(ORIENTATION_TAG):
            return values[0] if values[0] in range(1, 9) else None
        return xmp.get_orientation(xmp.parse_packet(self.xmp) or []) if b"Orientation" in (self.xmp or b"") else None

    def resolve_icc_profile(self, image: ImageArray) -> bytes | None:
        """Return the valid embedded profile, or else one built for the color space that the file declares, or None."""
        if self.icc and profiles.is_valid_profile(self.icc):
            return self.icc
        if image.shape[2:] not in ((3,), (4,)):
            return None
        if len(cicp := self.png_color.get(b"cICP", b"")) >= 2:
            return profiles.make_cicp_profile(cicp[0], cicp[1])
        return profiles.make_adobe_rgb_profile() if not self.png_color and exif.declares_adobe_rgb(self.exif) else None


def build_picture(
    image: ImageArray, raw_metadata: RawMetadata, *, is_oriented: bool = False, is_lossy: bool = False
) -> Picture:
    """Combine `image` with the filtered `raw_metadata`, applying the EXIF orientation unless `is_oriented`."""
    orientation = raw_metadata.get_orientation()
    is_transposed = orientation in TRANSPOSED_ORIENTATIONS
    image = image if is_oriented else apply_exif_orientation(image, orientation)
    datasets = raw_metadata.iptc or raw_metadata.photoshop_resources.get(iptc.IPTC_RESOURCE_ID)
    properties, extended_properties = xmp.parse_packet(raw_metadata.xmp), xmp.parse_packet(raw_metadata.extended_xmp)
    all_properties = [*(properties or []), *(extended_properties or [])]
    if raw_metadata.photoshop_resources.get(iptc.COPYRIGHT_FLAG_RESOURCE_ID, b"").startswith(b"\1"):
        xmp.add_value(all_properties, "xmpRights:Marked", "", "True")
    copyright_url = attributes.decode_text(raw_metadata.photoshop_resources.get(iptc.COPYRIGHT_URL_RESOURCE_ID, b""))
    xmp.add_value(all_properties, "xmpRights:WebStatement", "", copyright_url)
    comment = attributes.decode_text(raw_metadata.comment)
    is_binary_comment = bool(xmp.CONTROL_CHARACTERS.search(comment))  # some cameras store private data there
    dpi = raw_metadata.dpi or exif.get_dpi(raw_metadata.exif)
    if dpi and not all(1 <= value < 2**16 for value in dpi):  # JPEG's range; values outside it are placeholders
        dpi = None
    metadata = Metadata(
        icc=raw_metadata.resolve_icc_profile(image),
        exif=exif.serialize_in_scope(raw_metadata.exif, Scope.GEOMETRY, is_transposed),
        xmp=xmp.serialize_in_scope(all_properties, Scope.GEOMETRY),
        iptc=iptc.serialize_in_scope(datasets, Scope.GEOMETRY),
        dpi=(dpi[1], dpi[0]) if dpi and is_transposed else dpi,
        text={name: text for name, text in raw_metadata.text.items() if attributes.is_in_scope(name, Scope.GEOMETRY)},
        comment="" if is_binary_comment else comment,
        png_color=raw_metadata.png_color,
        shape=image.shape[:2],
    )
    warnings = [
        *raw_metadata.warnings,
        *["its color profile, which is damaged"]
        * (raw_metadata.icc is not None and not profiles.is_valid_profile(raw_metadata.icc)),
        *[dropped_content.THUMBNAIL_WARNING] * raw_metadata.exif.has_next,
        *exif.list_warnings(raw_metadata.exif),
        *xmp.list_warnings(properties),
        *xmp.list_warnings(extended_properties),
        *dropped_content.format_private_data_warning(["binary comment"] * is_binary_comment),
        *iptc.list_warnings(datasets, raw_metadata.photoshop_resources),
        *attributes.list_warnings(raw_metadata.text),
    ]
    return Picture(image, metadata, tuple(dict.fromkeys(warnings)), is_lossy)
