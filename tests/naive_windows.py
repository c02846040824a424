"""Brute-force reference implementation of `WindowSearch`."""

import numpy as np


def compute_window_distances(images, template, weights, source_masks=None):
    """Return the distance and the (image index, y, x) of every valid window, in coordinate order."""
    height, width = weights.shape
    distances, coords = [], []
    for image_index, image in enumerate(images):
        for y in range(image.shape[0] - height + 1):
            for x in range(image.shape[1] - width + 1):
                if source_masks is None or source_masks[image_index][y : y + height, x : x + width].all():
                    diffs = np.atleast_3d(image[y : y + height, x : x + width].astype(float) - template)
                    distances.append((weights * (diffs**2).sum(axis=2)).sum())
                    coords.append((image_index, y, x))
    return np.array(distances), np.array(coords, int).reshape(-1, 3)


def within(images, template, weights, tolerance, source_masks=None):
    """Return the reference result for `WindowSearch(images, source_masks).within(template, weights, tolerance)`."""
    distances, coords = compute_window_distances(images, template, weights, source_masks)
    match_mask = distances <= distances.min(initial=np.inf) * (1 + tolerance)
    return distances[match_mask], coords[match_mask]
