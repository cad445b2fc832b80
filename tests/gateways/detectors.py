"""Detectors whose outputs are spelt out in their input, and scenes to spell out.

A scene is a list of boxes. Each encoder gives the outputs that a model of its type would have for
that scene, so the boxes that should come back are known without decoding anything.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support.jobs import Array, declare, make_model

WIDTH, HEIGHT = 96, 64
PICTURE = (1, 3, HEIGHT, WIDTH)
CLASSES = 4
ROWS = 20
STRIDES = (8, 16, 32)
ANCHORS = np.array(
    [
        [(12, 16), (19, 36), (40, 28)],
        [(36, 75), (76, 55), (72, 146)],
        [(142, 110), (192, 243), (459, 401)],
    ]
)
PROPOSALS = 50


@dataclass
class Box:
    """In pixels."""

    label: int
    score: float
    left: float
    top: float
    right: float
    bottom: float

    @property
    def corners(self) -> Array:
        return np.array([self.left, self.top, self.right, self.bottom])

    @property
    def centre(self) -> Array:
        return (self.corners[:2] + self.corners[2:]) / 2

    @property
    def size(self) -> Array:
        return self.corners[2:] - self.corners[:2]


def reply_for(boxes: list[Box]) -> Array:
    rows = np.zeros((ROWS, 6))
    for row, box in zip(rows, sorted(boxes, key=lambda box: -box.score), strict=False):
        sides = [box.top / HEIGHT, box.left / WIDTH, box.bottom / HEIGHT, box.right / WIDTH]
        row[:] = [box.label, box.score, *np.clip(sides, 0, 1)]
    return rows


def clutter(*shape: int) -> Array:
    """As scores, all too low."""
    return np.random.default_rng(0).uniform(0.01, 0.3, shape)


def yolo_rows(scene: list[Box]) -> list[Array]:
    rows = clutter(PROPOSALS, 4 + CLASSES)
    for row, box in zip(rows, scene, strict=False):
        row[:4] = [*box.centre, *box.size]
        row[4 + box.label] = box.score
    return [rows[None]]


def yolo_columns(scene: list[Box]) -> list[Array]:
    return [yolo_rows(scene)[0].transpose(0, 2, 1)]


def set_scores(fields: Array, box: Box) -> None:
    assert fields[4] < 0.3, "two boxes in one cell"
    fields[4] = box.score**0.25
    fields[5 + box.label] = box.score**0.75


def yolo_anchors(scene: list[Box]) -> list[Array]:
    levels = [clutter(3, 5 + CLASSES, HEIGHT // stride, WIDTH // stride) for stride in STRIDES]
    for number, box in enumerate(scene):
        level, anchor = number % 3, number // 3 % 3
        place = box.centre / STRIDES[level]
        x, y = cell = place.astype(int)
        fields = levels[level][anchor, :, y, x]
        fields[:2] = (place - cell + 0.5) / 2
        fields[2:4] = np.sqrt(box.size / ANCHORS[level, anchor]) / 2
        set_scores(fields, box)
    return [level.reshape(1, -1, *level.shape[2:]) for level in levels]


def yolox(scene: list[Box]) -> list[Array]:
    levels = [clutter(HEIGHT // stride, WIDTH // stride, 5 + CLASSES) for stride in STRIDES]
    for number, box in enumerate(scene):
        level = number % 3
        y, x = divmod(len(levels[level][0]) // 2 + number // 3, len(levels[level][0]))
        fields = levels[level][y, x]
        fields[:2] = box.centre / STRIDES[level] - (x, y)
        fields[2:4] = np.log(box.size / STRIDES[level])
        set_scores(fields, box)
    return [np.concatenate([level.reshape(1, -1, 5 + CLASSES) for level in levels], axis=1)]


def yolonas(scene: list[Box]) -> list[Array]:
    rows = np.full((PROPOSALS, 7), -1.0)
    for row, box in zip(rows, scene, strict=False):
        row[:] = [0, *box.corners, box.score, box.label]
    return [rows]


def rfdetr(scene: list[Box]) -> list[Array]:
    boxes, odds = clutter(PROPOSALS, 4), clutter(PROPOSALS, 1 + CLASSES)
    odds[:, 0] = 5
    for number, box in enumerate(scene):
        boxes[number] = np.array([*box.centre, *box.size]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
        odds[number] = (1 - box.score) / CLASSES
        odds[number, 1 + box.label] = box.score
    return [boxes[None], np.log(odds)[None] + 3]


def dfine(scene: list[Box]) -> list[Array]:
    """The boxes are fractions, which the model scales as D-FINE does."""
    labels, boxes, scores = np.zeros(PROPOSALS), clutter(PROPOSALS, 4), clutter(PROPOSALS)
    for number, box in enumerate(scene):
        labels[number], scores[number] = box.label, box.score
        boxes[number] = box.corners / (WIDTH, HEIGHT, WIDTH, HEIGHT)
    return [labels[None], boxes[None], scores[None]]


def spell(outputs: list[Array], shape: tuple[int, ...] = PICTURE) -> Array:
    values = np.concatenate([output.ravel() for output in outputs])
    return np.pad(values, (0, math.prod(shape) - len(values))).astype(np.float32).reshape(shape)


def make_detector(outputs: list[Array], picture: Array, is_dfine: bool = False) -> onnx.ModelProto:
    constants = {"flat_shape": np.array([-1])}
    nodes = [
        make_node("Cast", ["images"], ["floats"], to=onnx.TensorProto.FLOAT),
        make_node("Reshape", ["floats", "flat_shape"], ["flat"]),
    ]
    names, start = [f"output{number}" for number in range(len(outputs))], 0
    for name, output in zip(names, outputs, strict=True):
        constants[f"{name}.start"] = np.array([start])
        constants[f"{name}.end"] = np.array([start := start + output.size])
        constants[f"{name}.shape"] = np.array(output.shape)
        nodes += [
            make_node("Slice", ["flat", f"{name}.start", f"{name}.end"], [f"{name}.flat"]),
            make_node("Reshape", [f"{name}.flat", f"{name}.shape"], [name]),
        ]
    if is_dfine:
        names[:2] = ["labels", "boxes"]
        nodes += [
            make_node("Cast", ["output0"], ["labels"], to=onnx.TensorProto.INT64),
            make_node("Cast", ["orig_target_sizes"], ["sizes"], to=onnx.TensorProto.FLOAT),
            make_node("Concat", ["sizes", "sizes"], ["scale"], axis=1),
            make_node("Mul", ["output1", "scale"], ["boxes"]),
        ]
    model = make_model(nodes, {"images": picture}, names, constants)
    if is_dfine:
        model.graph.input.append(declare("orig_target_sizes", np.zeros((1, 2), np.int64)))
    return model
