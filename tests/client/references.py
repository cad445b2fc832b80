"""What Pillow and ffmpeg make of pictures."""

import subprocess
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
# Of 255, from resize(). A sampler may have 8 bits for its weights, and for its result.
LEVELS = 1.5
FFMPEG = ("ffmpeg", "-v", "error", "-nostdin")


def noise(*shape: int, seed: int = 0) -> NDArray[np.uint8]:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def resize(
    pixels: Array,
    width: int,
    height: int,
    crop: Sequence[float] | None = None,
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> Array:
    """Rows of pixels become planes, with no rounding. `crop` is (x, y, width, height)."""
    box = (crop[0], crop[1], crop[0] + crop[2], crop[1] + crop[3]) if crop else None
    planes = np.atleast_3d(pixels).astype(np.float32).transpose(2, 0, 1)
    return np.array([Image.fromarray(one).resize((width, height), resample, box) for one in planes])


def convert(frame: Array, size: tuple[int, int], source: str, target: str, scale: str) -> Array:
    """The bytes of a raw frame after ffmpeg's scale filter, with these options."""
    command = [
        *FFMPEG,
        *("-f", "rawvideo", "-pix_fmt", source, "-s", "{}x{}".format(*size), "-i", "pipe:"),
        *("-vf", f"scale={scale}+accurate_rnd+full_chroma_int+full_chroma_inp"),
        *("-f", "rawvideo", "-pix_fmt", target, "pipe:"),
    ]
    done = subprocess.run(command, input=frame.tobytes(), stdout=subprocess.PIPE, check=True)
    return np.frombuffer(done.stdout, np.uint8)
