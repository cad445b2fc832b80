"""The demo's model on a small picture, and what ONNX Runtime makes of it."""

from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
from PIL import Image

from demo.upscale import MODEL

__all__ = ["MODEL", "SMALL", "check_upscaled"]

SMALL = Image.fromarray(skimage.data.astronaut()[100:132, 200:248])


def check_upscaled(path: Path) -> None:
    pixels = np.asarray(SMALL, np.float32).transpose(2, 0, 1)[np.newaxis] / 255
    [expected] = onnxruntime.InferenceSession(MODEL).run(None, {"picture": pixels})
    with Image.open(path) as picture:
        found = np.asarray(picture, np.float64)
    np.testing.assert_allclose(found, expected[0].transpose(1, 2, 0).clip(0, 1) * 255, atol=1)
