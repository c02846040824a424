"""EXIF, XMP, IPTC and named attributes, each filtered by an allowlist of fields that are safe and still valid."""
