"""Counter-based random numbers for kernels. They are stateless, so results do not depend on the thread count."""

from typing import Any

import numpy as np

from synth.runtime.jit import inlined


@inlined
def splitmix64(key: Any, counter: Any) -> np.uint64:
    """Return 64 random bits from the SplitMix64 finalizer. Nest for more keys: `splitmix64(splitmix64(seed, y), x)`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_uniform(key: Any, counter: Any) -> float:
    """Return a uniform random number in [0, 1), determined by `key` and `counter`."""
    return float(splitmix64(key, counter) >> np.uint64(11)) * 2.0**-53
