"""Trains the demo's 2x upscaler, an ESPCN-style network, and writes it as ONNX.

It takes a few minutes on one core: ./dev python demo/train.py

The pictures come with scikit-image, whose documentation gives these origins:

    coffee                Rachel Michetti, CC0
    chelsea               Stefan van der Walt, CC0
    camera                Lav Varshney, CC0
    rocket                SpaceX, public domain
    hubble_deep_field     NASA, public domain
    brick, grass          CC0Textures and linolafett, CC0

The demo's own picture, astronaut (NASA, public domain), is not among them.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch import Tensor, nn

PICTURES = ("coffee", "chelsea", "camera", "rocket", "hubble_deep_field", "brick", "grass")
# Photographs of objects teach more about edges than textures do.
WEIGHTS = (4.0, 2.0, 3.0, 3.0, 0.5, 1.0, 0.5)
SCALE = 2
PATCH = 24
BATCH = 16


class Upscaler(nn.Module):
    """Convolves at the low resolution and shuffles channels into pixels.

    A linear branch starts as bicubic interpolation, so the layers learn only what it misses.
    """

    def __init__(self) -> None:
        super().__init__()
        outputs = 3 * SCALE**2
        self.linear = nn.Conv2d(3, outputs, 5, bias=False)
        last = nn.Conv2d(32, outputs, 3, padding=1, bias=False)
        self.detail = nn.Sequential(
            nn.Conv2d(3, 48, 5),
            nn.LeakyReLU(0.1),
            nn.Conv2d(48, 32, 3, padding=1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.LeakyReLU(0.1),
            last,
        )
        self.pad = nn.ReplicationPad2d(2)
        self.shuffle = nn.PixelShuffle(SCALE)
        with torch.no_grad():
            self.linear.weight.copy_(bicubic_filters())
            last.weight.zero_()

    def forward(self, picture: Tensor) -> Tensor:
        padded = self.pad(picture - 0.5)
        result: Tensor = self.shuffle(self.linear(padded) + self.detail(padded) + 0.5)
        return result.clamp(0, 1)


def bicubic_filters() -> Tensor:
    impulses = torch.eye(3 * 5 * 5).reshape(-1, 3, 5, 5)
    responses = nn.functional.interpolate(impulses, scale_factor=SCALE, mode="bicubic")
    return nn.functional.pixel_unshuffle(responses, SCALE)[:, :, 2, 2].T.reshape(-1, 3, 5, 5)


def as_tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def load_pair(name: str, zoom: float) -> tuple[Tensor, Tensor]:
    picture = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    width, height = (int(side * zoom) // SCALE for side in picture.size)
    large = picture.resize((width * SCALE, height * SCALE), Image.Resampling.LANCZOS)
    return as_tensor(large.resize((width, height), Image.Resampling.BICUBIC)), as_tensor(large)


def random_patch(pair: tuple[Tensor, Tensor], random: np.random.Generator) -> list[Tensor]:
    top, left = (int(random.integers(side - PATCH + 1)) for side in pair[0].shape[1:])
    channels = random.permutation(3)
    turns = int(random.integers(4))
    mirrored = [2] if random.integers(2) else []
    patches = []
    for picture, scale in zip(pair, (1, SCALE), strict=True):
        rows = slice(top * scale, (top + PATCH) * scale)
        columns = slice(left * scale, (left + PATCH) * scale)
        patches.append(picture[:, rows, columns][channels].rot90(turns, (1, 2)).flip(mirrored))
    return patches


def train(steps: int) -> Upscaler:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    pairs = [[load_pair(name, zoom) for zoom in (1.0, 0.7)] for name in PICTURES]
    chances = np.array(WEIGHTS) / sum(WEIGHTS)
    model = Upscaler()
    optimizer = torch.optim.Adam(
        [{"params": model.detail.parameters()}, {"params": model.linear.parameters()}]
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [2e-3, 2e-4], total_steps=steps)

    for step in range(steps):
        chosen = random.choice(len(pairs), BATCH, p=chances)
        patches = [random_patch(pairs[index][random.integers(2)], random) for index in chosen]
        small, large = (torch.stack(side) for side in zip(*patches, strict=True))
        loss = nn.functional.l1_loss(model(small), large)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step}: mean error {loss.item() * 255:.2f} of 255", flush=True)
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the demo's upscaler.")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--output", default=str(Path(__file__).with_name("upscaler.onnx")))
    arguments = parser.parse_args()

    torch.onnx.export(
        train(arguments.steps),
        (torch.rand(1, 3, PATCH, PATCH),),
        arguments.output,
        input_names=["picture"],
        output_names=["upscaled"],
        dynamic_axes={
            "picture": {0: "batch", 2: "height", 3: "width"},
            "upscaled": {0: "batch", 2: "upscaled_height", 3: "upscaled_width"},
        },
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
