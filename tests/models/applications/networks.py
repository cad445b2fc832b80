"""The networks that no library provides, and wrappers with plain tensor signatures."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from tests.models.networks import conv_unit


class Fields(nn.Module):
    """A model from transformers that takes positional tensors and returns some of its fields."""

    def __init__(self, model: nn.Module, inputs: tuple[str, ...], *fields: str) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.fields = fields

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.fields)


class Suppressing(nn.Module):
    """Ends a detector with suppression. A row holds a box's corners, its score and its class."""

    OVERLAP = 0.45

    def __init__(self, detector: nn.Module, threshold: float) -> None:
        super().__init__()
        self.detector = detector
        self.threshold = threshold

    def forward(self, picture: Tensor) -> Tensor:
        boxes, scores = self.detector(picture)
        centres, sizes = (boxes[0].T / picture.shape[3]).split(2, 1)
        best, classes = scores[0].max(0)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        rows = torch.cat([corners, best[:, None], classes[:, None] / scores.shape[1]], 1)
        rows = rows[best > self.threshold]
        return rows[torchvision.ops.nms(rows[:, :4], rows[:, 4], self.OVERLAP)]


class Queries(nn.Module):
    """A row for each query of a detection transformer: its box, then its logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, picture: Tensor) -> Tensor:
        result = self.model(picture)
        return torch.cat([result.pred_boxes[0] * 10, result.logits[0]], 1)


class Voice(nn.Module):
    """VITS, which Piper's voices are, behind Piper's inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, phonemes: Tensor, lengths: Tensor, scales: Tensor) -> Tensor:
        self.model.noise_scale = scales[0]
        self.model.noise_scale_duration = scales[2]
        mask = torch.arange(phonemes.shape[1]) < lengths[:, None]
        return self.model(phonemes, mask.long()).waveform


def plain_conv(inputs: int, outputs: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.kaiming_normal_(conv.weight, a=0.2)
    return conv


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.growing = nn.ModuleList(plain_conv(width + i * growth, growth) for i in range(4))
        self.last = plain_conv(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.growing:
            features.append(functional.leaky_relu(conv(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(features, 1))


class DenseUpscaler(nn.Module):
    """Real-ESRGAN's generator in its six-block size: dense blocks within residuals, then 4x."""

    def __init__(self, width: int = 64, blocks: int = 6) -> None:
        super().__init__()
        self.enter = plain_conv(3, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(DenseBlock(width, width // 2) for _ in range(3))) for _ in range(blocks)
        )
        self.mix = plain_conv(width, width)
        self.enlarge = nn.Sequential()
        for factor in (2, 2, 1):
            self.enlarge.extend(
                [nn.Upsample(scale_factor=factor), plain_conv(width, width), nn.LeakyReLU(0.2)]
            )
        self.leave = plain_conv(width, 3)

    def forward(self, picture: Tensor) -> Tensor:
        x = first = self.enter(picture)
        for block in self.blocks:
            x = x + 0.2 * block(x)
        return self.leave(self.enlarge(first + self.mix(x)))


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_unit(inputs, outputs, 3), conv_unit(outputs, outputs, 3))


class UNet(nn.Module):
    """Four levels, enlarged in each of the usual ways."""

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256)
        self.enter = double_conv(3, widths[0])
        self.down = nn.ModuleList(double_conv(width, 2 * width) for width in widths)
        self.up = nn.ModuleList(double_conv(2 * width, width) for width in reversed(widths))
        self.enlarge = nn.ModuleList(
            [
                nn.ConvTranspose2d(512, 256, 2, 2),
                nn.ConvTranspose2d(256, 128, 4, 2, 1),
                nn.ConvTranspose2d(128, 64, 3, 2, 1, output_padding=1),
                nn.Sequential(nn.Conv2d(64, 32, 1), nn.UpsamplingBilinear2d(scale_factor=2)),
            ]
        )
        self.leave = nn.Conv2d(widths[0], 5, 1)

    def forward(self, picture: Tensor) -> Tensor:
        levels = [self.enter(picture)]
        for down in self.down:
            levels.append(down(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.leave(x)
