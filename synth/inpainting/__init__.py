"""Patch-based inpainting behind `synth.fill`: region scheduling, feature pyramids and the coarse-to-fine solver."""
