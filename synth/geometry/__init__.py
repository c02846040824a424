"""Image geometry: line segments, vanishing points, lattices, homographies, rectification and registration.

All packages use one point convention, that of scikit-image's transforms:

- A point or displacement is (x, y), in arrays of shape `(..., 2)`. Homographies act on (x, y, 1).
- The center of pixel `image[row, column]` is at (column, row).
- Integer array indices, shapes and slices are not points, and are (row, column).
- Complex numbers x + iy may be used for rotations inside a module, but do not cross module interfaces.
"""
