"""Parsing of `--extend`: margins in pixels, or an aspect ratio."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

import click

type MarginSpec = tuple[int, ...] | Fraction  # top, right, bottom and left, or width over height

_RATIO_PATTERN = re.compile(r"(\d*\.?\d+)\s*:\s*(\d*\.?\d+)")


def parse_margin_spec(text: str) -> MarginSpec:
    """Parse `WIDTH:HEIGHT` to a ratio, or one, two or four margins in CSS order to (top, right, bottom, left)."""
    if (ratio := _RATIO_PATTERN.fullmatch(text.strip())) and all(map(Fraction, ratio.groups())):
        return Fraction(ratio[1]) / Fraction(ratio[2])
    tokens = re.split(r"[\s,]+", text.strip())
    if len(tokens) not in (1, 2, 4) or not all(token.isdecimal() for token in tokens):
        raise click.BadParameter(
            f"{text!r} is not a ratio such as 16:9, nor ALL, VERTICAL,HORIZONTAL or TOP,RIGHT,BOTTOM,LEFT in pixels"
        )
    return tuple(map(int, tokens)) * (4 // len(tokens))


def compute_margins(spec: MarginSpec, shape: Sequence[int]) -> tuple[int, ...]:
    """Return (top, right, bottom, left). A ratio extends one axis to the nearest pixel, equally at both ends."""
    if not isinstance(spec, Fraction):
        return spec
    height, width = shape[:2]
    extra_height = max(0, math.floor(width / spec + Fraction(1, 2)) - height)
    extra_width = max(0, math.floor(height * spec + Fraction(1, 2)) - width)
    return extra_height // 2, extra_width - extra_width // 2, extra_height - extra_height // 2, extra_width // 2
