"""Simulated bursts for the tests and benchmark of `clear`: camera shake, and pedestrians with shadows."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


class Pedestrian(NamedTuple):
    """The position, relative height and appearance of one simulated figure."""

    x: float  # position of the feet, as fractions of the image size
    y: float
    height: float = 0.25
    clothing_seed: int = 0


def draw_pedestrians(scene, pedestrians):
    """Return a copy of `scene` with `pedestrians` drawn on it, and the (H, W) mask of their bodies."""
    image, body_mask = Image.fromarray(scene), Image.new("L", scene.shape[1::-1])
    for pedestrian in pedestrians:
        figure, shadow = _render_figure(round(pedestrian.height * len(scene)), pedestrian.clothing_seed)
        corner = (
            round(pedestrian.x * image.width - figure.width / 4),
            round(pedestrian.y * image.height - 0.9 * figure.height),
        )
        image.paste((0, 0, 0), corner, shadow)
        image.paste(figure, corner, figure)
        body_mask.paste(255, corner, figure)
    return np.array(image), np.array(body_mask) > 127


def _render_figure(height, clothing_seed):
    """Return an RGBA figure `height` pixels tall, and the alpha mask of its shadow."""
    shirt, trousers = (
        tuple(color) for color in np.random.default_rng(clothing_seed).integers(20, 220, (2, 3)).tolist()
    )
    figure, shadow = Image.new("RGBA", (400, 500)), Image.new("L", (400, 500))
    ImageDraw.Draw(shadow).ellipse((50, 420, 380, 475), 90)
    draw = ImageDraw.Draw(figure)
    for foot_x in (60, 135):
        draw.line((100, 230, foot_x, 450), trousers, 42)
        draw.line((100, 90, 2 * foot_x - 100, 250), shirt, 24)
    draw.rounded_rectangle((55, 70, 145, 260), 25, shirt)
    draw.ellipse((72, 5, 128, 75), (205, 160, 130))
    size = round(0.8 * height), height
    return figure.resize(size), shadow.filter(ImageFilter.GaussianBlur(8)).resize(size)


def simulate_handheld_frame(image, seed):
    """Apply a small random homography, per-channel gains and noise to the RGB uint8 `image`."""
    rng, (height, width) = np.random.default_rng(seed), image.shape[:2]
    rotation, dx, dy, tilt = rng.uniform(-0.015, 0.015, 4)
    matrix = (
        1,
        rotation,
        dx * width - rotation * height / 2,
        -rotation,
        1,
        dy * height + rotation * width / 2,
        tilt / width,
        0,
    )
    margin = width // 16
    padded = Image.fromarray(np.pad(image, [(margin, margin), (margin, margin), (0, 0)], "reflect"))
    shifted = np.array([[1, 0, margin], [0, 1, margin], [0, 0, 1]]) @ np.append(matrix, 1).reshape(3, 3)
    warped = padded.transform((width, height), Image.Transform.PERSPECTIVE, shifted.flat[:8], Image.Resampling.BICUBIC)
    gains = (rng.uniform(0.85, 1.1) * rng.uniform(0.97, 1.03, 3)).astype(np.float32)
    noise = rng.integers(-3, 4, (height, width, 1), np.int8)
    return np.uint8((np.asarray(warped) * gains + noise).clip(0, 255))


def sample_pedestrians(rng, count, height=(0.12, 0.3)):
    return [
        Pedestrian(rng.uniform(0.08, 0.9), rng.uniform(0.5, 0.95), rng.uniform(*height), rng.integers(10**6))
        for _ in range(count)
    ]
