"""Upscales a picture through the daemon, and compares the result with bicubic interpolation."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from tests.support.daemon import BUILD, CommandError, Daemon, start_daemon

MODEL = Path(__file__).with_name("upscaler.onnx")
# A quarter of the photograph, which keeps the demo short where there is no GPU.
PORTRAIT = (96, 0, 352, 256)


@dataclass(frozen=True)
class Comparison:
    gpu_ms: float
    network_psnr: float
    bicubic_psnr: float


def psnr(picture: Image.Image, original: Image.Image) -> float:
    difference = np.asarray(picture, np.float64) - np.asarray(original, np.float64)
    return float(10 * np.log10(255**2 / np.mean(difference**2)))


def compare(daemon: Daemon, folder: Path) -> Comparison:
    """Halves a photograph that the network was not trained on, and restores it in both ways."""
    original = Image.fromarray(skimage.data.astronaut()).crop(PORTRAIT)
    small = original.resize((original.width // 2, original.height // 2), Image.Resampling.BICUBIC)
    bicubic = small.resize(original.size, Image.Resampling.BICUBIC)
    small.save(folder / "small.png")
    bicubic.save(folder / "bicubic.png")

    reply = daemon.json("run", MODEL, "-i", folder / "small.png", "-o", folder / "upscaled.png")
    with Image.open(folder / "upscaled.png") as upscaled:
        return Comparison(reply["gpu_ms"], psnr(upscaled, original), psnr(bicubic, original))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=BUILD / "demo", help="a folder")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    try:
        with start_daemon() as daemon:
            # The first job also pays for the driver's last steps of compilation.
            compare(daemon, folder)
            result = compare(daemon, folder)
            device = daemon.json("status")["device"]["name"]
    except CommandError as error:
        print(error, file=sys.stderr)
        return 1
    print(f"Device:  {device}")
    print(f"Time:    {result.gpu_ms:.2f} ms on the device, for 128x128 to 256x256")
    print(f"PSNR:    {result.network_psnr:.2f} dB (bicubic: {result.bicubic_psnr:.2f} dB)")
    print(f"Written: {folder / 'upscaled.png'}, beside small.png and bicubic.png")
    return 0


if __name__ == "__main__":
    sys.exit(main())
