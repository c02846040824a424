"""Size limits, checked before memory is allocated."""

from synth.runtime.errors import InputError

MAX_PIXELS = 2**29  # 537 MP, for inputs and outputs: twice a 16K texture
MAX_WINDOW_SIZE = 255


def check_image_size(height: int, width: int, name: str) -> None:
    """Raise InputError if the image called `name` is empty or has more than `MAX_PIXELS` pixels."""
    if min(height, width) < 1:
        raise InputError(f"{name} is {width}x{height}; width and height must be >= 1")
    if height * width > MAX_PIXELS:
        raise InputError(f"{name} is {width}x{height}, over the limit of {MAX_PIXELS / 1e6:.0f} megapixels")
