"""Synthetic textures, and a seam metric for synthesized ones."""

import numpy as np

from synth.imaging.filters import gaussian_blur


def make_smooth_noise(shape, seed=0, sigma=2.0):
    """Return Gaussian-filtered noise in [0, 1] that does not tile."""
    values = gaussian_blur(np.random.default_rng(seed).random(shape), sigma)
    return (values - values.min()) / np.ptp(values)


def make_periodic_pattern(shape, periods):
    """Return a noisy sum of two sinusoids with the (y, x) `periods` in pixels."""
    y, x = np.indices(shape)
    pattern = np.sin(2 * np.pi * y / periods[0]) + np.sin(2 * np.pi * x / periods[1])
    return pattern / 5 + 0.5 + np.random.default_rng(0).normal(0, 0.02, shape)


def compute_seam_ratio(image, axis):
    """Return the mean absolute difference across the wrap along `axis`, relative to the mean over the image."""
    differences = np.abs(np.diff(image.astype(float), axis=axis, append=image.take([0], axis)))
    return differences.take(-1, axis).mean() / differences.mean()


def compute_normal_map(height, convention="opengl"):
    """Return the uint8 normal map of a `height` map."""
    dy, dx = np.gradient(height)
    vectors = np.dstack([-dx, dy if convention == "opengl" else -dy, np.ones_like(height)])
    return (vectors / np.linalg.norm(vectors, axis=2, keepdims=True) * 127.5 + 127.5).round().astype(np.uint8)
