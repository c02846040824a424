"""Rectification of a plane: detection, perspective, distortion and cropping."""
