"""Times quantised matmuls, tuned, against the same products in fp16 and fp32.

Each has constant weights, and a scale and a bias for each column. The times are the tuner's, for
the product's dispatch alone. Results are checked before and after tuning.
"""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx.helper import make_node

from tests.bench.parts import Figure, Part, make_parser, require_close, run_parts
from tests.models.store import relative_l2
from tests.support.daemon import Daemon, start_daemon
from tests.support.jobs import Array, make_model

# Rows, columns and depth. All but the last are MiniLM's, at batch 1 and at batch 32.
SHAPES = {
    "shallow": (128, 1536, 384),
    "deep": (128, 384, 1536),
    "batch": (4096, 1536, 384),
    "square": (4096, 4096, 4096),
}
BOUNDS = {"int8": 2e-7, "fp16": 2e-3, "fp32": 2e-5}
RESULT_TYPES = dict.fromkeys(BOUNDS, onnx.TensorProto.FLOAT) | {"fp16": onnx.TensorProto.FLOAT16}
# In the order of daemon/kernels/byte_product.c.
ALGORITHMS = ("plain arithmetic", "matrix units", "dot products")
ZERO_POINT = 121
CHECKED_ROWS = 61

Tensors = dict[str, Array]


def product_model(kind: str, left: Array, constants: Tensors) -> tuple[onnx.ModelProto, Tensors]:
    if kind == "int8":
        inputs = {"x": left, "zero": np.array(ZERO_POINT, np.uint8)}
        nodes = [
            make_node("MatMulInteger", ["x", "weights", "zero"], ["integers"]),
            make_node("Cast", ["integers"], ["sums"], to=onnx.TensorProto.FLOAT),
        ]
    else:
        inputs = {"x": left.astype(np.float32) - ZERO_POINT}
        constants = constants | {"weights": constants["weights"].astype(np.float32)}
        nodes = [make_node("MatMul", ["x", "weights"], ["sums"])]
    nodes += [
        make_node("Mul", ["sums", "scales"], ["scaled"]),
        make_node("Add", ["scaled", "biases"], ["biased"]),
        make_node("Cast", ["biased"], ["y"], to=RESULT_TYPES[kind]),
    ]
    return make_model(nodes, inputs, ["y"], constants), inputs


def best_of_each_algorithm(daemon: Daemon) -> Iterator[Figure]:
    timed = re.findall(
        r"timed byte_matmul .* algorithm (\d).*knobs ([\d ]+).* ([\d.]+) us", daemon.log()
    )
    for number, name in enumerate(ALGORITHMS):
        if own := [(float(us), text) for algorithm, text, us in timed if int(algorithm) == number]:
            us, text = min(own)
            yield Figure(f"  {name}: {text}", us, "us")


def time_shape(shape: tuple[int, int, int], arguments: Namespace) -> Iterator[Figure]:
    rows, columns, depth = shape
    random = np.random.default_rng(shape)
    left = random.integers(0, 256, (rows, depth), np.uint8)
    constants: Tensors = {
        "weights": random.integers(-128, 128, (depth, columns), np.int8),
        "scales": random.uniform(1e-5, 2e-5, columns).astype(np.float32),
        "biases": random.standard_normal(columns, np.float32),
    }
    checked = np.linspace(0, rows - 1, CHECKED_ROWS).astype(int)
    sums = (left[checked].astype(np.float64) - ZERO_POINT) @ constants["weights"].astype(np.float64)
    expected = sums * constants["scales"] + constants["biases"]
    config = "[gpu]\nfloor_limits = yes\n" if arguments.floor else ""

    for kind in arguments.kinds:
        with start_daemon("--log-level", "debug", build=arguments.build, config=config) as daemon:
            model, inputs = product_model(kind, left, constants)
            path, exported = daemon.folder / "model.onnx", daemon.folder / "tuned.json"
            onnx.save(model, path)
            options = [*daemon.input_options(inputs), "--precision", kind.replace("int8", "fp32")]
            for tuned in (False, True):
                if tuned:
                    daemon.json("tune", path, *options, "--effort", arguments.effort)
                (found,) = daemon.run(path, *options)
                require_close(relative_l2(found[checked], expected), BOUNDS[kind])

            daemon.json("cache", "export", exported)
            entries = json.loads(exported.read_text())["entries"]
            (entry,) = [entry for entry in entries if entry["family"].endswith("matmul")]
            yield Figure(
                f"{kind} {rows}x{columns}x{depth}, untuned", entry["default_cost_us"], "us"
            )
            yield Figure(f"{kind}, tuned: {entry['shader']}", entry["cost_us"], "us")
            yield Figure("  that is", 2e-6 * rows * columns * depth / entry["cost_us"], "TFLOP/s")
            yield from best_of_each_algorithm(daemon)


PARTS: dict[str, Part] = {name: partial(time_shape, shape) for name, shape in SHAPES.items()}


def main() -> int:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--kinds", nargs="+", choices=BOUNDS, default=list(BOUNDS))
    parser.add_argument("--effort", choices=["wide", "heavy"], default="wide")
    parser.add_argument("--floor", action="store_true", help="as the least device: no features")
    return run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
