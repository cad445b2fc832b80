"""A random graph under construction.

ONNX Runtime computes each node as it is added, so a recipe sees real shapes and values, and a node
that is not valid is simply dropped. So is a node that would magnify rounding errors: every value is
also computed from inputs with the noise of half precision, and must not move far. One tolerance
then fits all graphs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx

from tests.support.jobs import Array, make_model, reference_session

T = TypeVar("T")

ELEMENTS_MAX = 20_000
MAGNITUDE_MAX = 200
HALF_ROUNDING = 2.0**-11
NOISY_RUNS = 3
# How far a noisy run may move a value, relative to its scale.
DRIFT_MAX = 4e-3
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 40, 65)


class Unfit(Exception):
    """The recipe does not suit the values at hand."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def scale_of(array: Array) -> float:
    """What the errors of a tensor are measured against."""
    return max(float(np.abs(array).max(initial=0)), 0.05)


@dataclass(eq=False)
class Value:
    name: str
    array: Array
    # Equal in every engine and precision, so it may be compared, ranked or rounded.
    exact: bool
    noisy: list[Array] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def is_float(self) -> bool:
        return bool(self.array.dtype == np.float32)


class Graph:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset = self.choice([13, 17, 18, 20, 21, 21])
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        # The values that recipes may build on.
        self.values: list[Value] = []

    def choice(self, items: Sequence[T]) -> T:
        require(items)
        return items[self.between(0, len(items) - 1)]

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        require(low <= high)
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def size(self, most: int = max(SIZES)) -> int:
        return self.choice([size for size in SIZES if size <= most])

    def axis(self, x: Value) -> int:
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x: Value) -> list[int]:
        chosen = self.rng.permutation(x.rank)[: self.between(1, x.rank)]
        return [int(axis) - x.rank * self.between(0, 1) for axis in chosen]

    def given(self, data: Any, dtype: Any = None, as_input: float = 0.04) -> Value:
        """A constant, or now and then an input."""
        array = np.asarray(data, dtype)
        name = f"given{len(self.inputs) + len(self.constants)}"
        (self.inputs if self.chance(as_input) else self.constants)[name] = array
        return Value(name, array, exact=True)

    def ints(self, data: Any) -> Value:
        return self.given(data, np.int64)

    def data(self, shape: Sequence[int], as_input: float = 0.5) -> Value:
        """Multiples of 1/32, which halves hold exactly and which now and then tie."""
        return self.given(self.rng.integers(-64, 65, shape) / 32, np.float32, as_input)

    def weights(self, shape: Sequence[int], depth: int) -> Value:
        array = self.rng.normal(0, max(depth, 1) ** -0.5, shape)
        return self.given(np.asarray(array, np.float16), np.float32)

    def pick(self, fits: Callable[[Value], object] = lambda x: x.is_float) -> Value:
        """Mostly the latest value that fits, which makes chains; else any, which shares it."""
        fitting = [x for x in self.values if fits(x)]
        return self.choice(fitting[-1:] if self.chance(0.6) else fitting)

    def op(self, op_type: str, *inputs: Value | None, exact: bool = False, **attrs: Any) -> Value:
        return self.op_outputs(1, op_type, *inputs, exact=exact, **attrs)[0]

    def op_outputs(
        self, count: int, op_type: str, *inputs: Value | None, exact: bool = False, **attrs: Any
    ) -> list[Value]:
        """`exact` says that the operator does not round."""
        names = [f"{op_type.lower()}{len(self.nodes)}_{index}" for index in range(count)]
        node = onnx.helper.make_node(op_type, [x.name if x else "" for x in inputs], names, **attrs)
        given = [x for x in inputs if x]
        exact = exact and all(x.exact for x in given)
        results = []
        for name, (array, *noisy) in zip(names, self.evaluate(node, given), strict=True):
            require(array.size <= ELEMENTS_MAX and np.all(np.abs(array) <= MAGNITUDE_MAX))
            result = Value(name, array, exact or array.dtype.kind != "f")
            if not result.exact:
                result.noisy = [self.rounded(run) for run in noisy or [array] * NOISY_RUNS]
                drift = np.abs(np.array(result.noisy) - array)
                require(np.all(drift <= DRIFT_MAX * scale_of(array)))
            results.append(result)
        self.nodes.append(node)
        self.values += results
        return results

    def evaluate(self, node: onnx.NodeProto, inputs: list[Value]) -> list[tuple[Array, ...]]:
        """For each output, its value and then those from noisy inputs, if any input has noise."""
        feeds = [{x.name: x.array for x in inputs}]
        if any(x.noisy for x in inputs):
            for run in range(NOISY_RUNS):
                feeds.append({x.name: x.noisy[run] if x.noisy else x.array for x in inputs})
        try:
            model = make_model([node], feeds[0], list(node.output), opset=self.opset)
            session = reference_session(model)
            return list(zip(*(session.run(None, feed) for feed in feeds), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise Unfit from error

    def rounded(self, array: Array) -> Array:
        noise = self.rng.choice([-HALF_ROUNDING, HALF_ROUNDING], array.shape)
        return np.asarray(array * (1 + noise), array.dtype)

    def finish(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The outputs are the results that no node reads, and a few that one does."""
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        outputs = [name for name in made if name not in read or self.chance(0.1)]
        inputs = {name: array for name, array in self.inputs.items() if name in read}
        constants = {name: array for name, array in self.constants.items() if name in read}
        symbolic = self.chance(0.3)
        model = make_model(
            self.nodes, inputs, outputs, constants, opset=self.opset, symbolic=symbolic
        )
        return model, inputs
