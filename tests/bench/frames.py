"""A camera frame, and the tensor that frames.c asks the GPU to make of it."""

import numpy as np
import skimage.data
from PIL import Image

from tests.client.references import resize
from tests.models.catalog import IMAGENET_MEAN, IMAGENET_STD, Array

WIDTH, HEIGHT = 1920, 1080
LETTERBOX_GREY = 114
# BT.709, limited range: from red, green and blue between 0 and 1, to Y, U and V less their zeros.
LUMA = np.array([0.2126, 0.7152, 0.0722])
TO_YUV = np.array(
    [219 * LUMA, 112 * ([0, 0, 1] - LUMA) / (1 - LUMA[2]), 112 * ([1, 0, 0] - LUMA) / (1 - LUMA[0])]
)
YUV_ZEROS = (16, 128, 128)


def frame_and_tensor(side: int) -> tuple[Array, Array]:
    """The bytes of an NV12 frame, and its normalised planes in a square letterbox."""
    photograph = np.asarray(Image.fromarray(skimage.data.coffee()).resize((WIDTH, HEIGHT)))
    yuv = np.rint(photograph / 255 @ TO_YUV.T + YUV_ZEROS).astype(np.uint8)
    chroma = yuv[::2, ::2, 1:].copy()
    frame = np.concatenate([yuv[..., 0].ravel(), chroma.ravel()])

    yuv[..., 1:] = chroma.repeat(2, axis=0).repeat(2, axis=1)
    rgb = np.clip((yuv - YUV_ZEROS) @ np.linalg.inv(TO_YUV).T, 0, 1)
    rows = round(side * HEIGHT / WIDTH)
    top = (side - rows) // 2
    boxed = np.full((side, side, 3), LETTERBOX_GREY / 255)
    boxed[top : top + rows] = resize(rgb, side, rows).transpose(1, 2, 0)
    planes = ((boxed - IMAGENET_MEAN) / IMAGENET_STD).transpose(2, 0, 1)
    return frame, np.ascontiguousarray(planes, np.float32)
