"""Detection of the removed object and of occluders in a source image."""
