"""Named random streams, so that drawing from one never moves another."""

import zlib

import numpy as np


def stream(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
