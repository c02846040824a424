"""Preprocessing of photographed surfaces: perspective rectification and illumination correction."""
