"""Low-level image processing: file I/O, masks, color, pyramids, graph cuts and blending."""
