"""Doubles the size of the picture on standard input, and writes a PNG to standard output."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import vkinfer

session = vkinfer.InferenceSession(Path(__file__).with_name("upscaler.onnx"))
pixels = np.asarray(Image.open(sys.stdin.buffer).convert("RGB"), np.float32) / 255
[upscaled] = session.run(None, {"picture": pixels.transpose(2, 0, 1)[np.newaxis]})
samples = np.rint(upscaled[0].transpose(1, 2, 0).clip(0, 1) * 255).astype(np.uint8)
Image.fromarray(samples).save(sys.stdout.buffer, "PNG")
