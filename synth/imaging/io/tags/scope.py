"""Metadata scopes, which determine the outputs for which a field remains valid."""

from enum import IntEnum


class Scope(IntEnum):
    """Filtering to a scope keeps that scope and the lower ones. Previews and person tags are always dropped."""

    CREDIT = 1  # author, rights, color and resolution: valid for any derived image
    CAPTURE = 2  # title, caption, keywords, date, location and camera: valid for an edited photo
    GEOMETRY = 3  # projection and camera geometry: valid while the image size is unchanged
