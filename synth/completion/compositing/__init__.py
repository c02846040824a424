"""Compositing of a warped source into the photo: color transfer, seam finding and blending."""
