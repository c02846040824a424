"""Search within images: exact template matching for windows, and PatchMatch for patches."""
