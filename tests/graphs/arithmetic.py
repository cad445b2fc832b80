"""Recipes for the operators that compute. Each adds a node or a few to a graph."""

import math

import numpy as np
from onnx import TensorProto

from tests.graphs.graph import Graph, Value, require

SMOOTH = (
    *("Sigmoid", "Tanh", "Erf", "Exp", "Softplus", "Softsign", "Sin", "Cos", "Atan", "Elu"),
    *("Selu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Gelu", "Celu", "Asinh"),
)
REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")


def partner(g: Graph, x: Value) -> Value:
    """Another value of the same shape, or a new one that broadcasts against it."""
    peers = [y for y in g.values if y.shape == x.shape and y.is_float]
    if g.chance(0.5):
        return g.choice(peers)
    shape = [size if g.chance(0.6) else 1 for size in x.shape]
    return g.data(shape[g.between(0, x.rank) :], as_input=0.25)


def activation(g: Graph) -> None:
    x = g.pick()
    match g.between(0, 5):
        case 0 | 1:
            g.op(g.choice(["Relu", "Relu", "Abs", "Neg"]), x, exact=True)
        case 2:
            g.op("Clip", x, g.given(-0.5, np.float32), g.given(1.25, np.float32), exact=True)
        case 3:
            g.op("Mul", x, g.op("Sigmoid", x))
        case _:
            g.op(g.choice(SMOOTH), x)


def of_positive(g: Graph) -> None:
    x = g.op("Add", g.op("Abs", g.pick()), g.given(0.5, np.float32))
    match g.between(0, 2):
        case 0:
            g.op(g.choice(["Sqrt", "Log", "Reciprocal"]), x)
        case 1:
            g.op("Pow", x, g.given(g.choice([2, 3, 0.5, -1, 1.5]), np.float32))
        case _:
            g.op("Div", partner(g, x), x)


def binary(g: Graph) -> None:
    x = g.pick()
    pair = [x, partner(g, x)][:: g.choice([1, -1])]
    name = g.choice(["Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "PRelu"])
    require(name != "PRelu" or pair[0].shape == x.shape)
    g.op(name, *pair, exact=name in ("Max", "Min"))


def select(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.exact)
    mask = g.op(g.choice(["Less", "Greater", "Equal", "LessOrEqual"]), x, g.data(x.shape[-1:]))
    if g.chance(0.3):
        mask = g.op(g.choice(["And", "Or", "Xor"]), mask, g.op("Not", g.pick(is_bool)))
    g.op("Where", mask, partner(g, x), partner(g, x), exact=True)


def is_bool(x: Value) -> bool:
    return bool(x.array.dtype == bool)


def convert(g: Graph) -> None:
    x = g.pick(lambda x: x.exact)
    if x.is_float and g.chance(0.4):
        g.op(g.choice(["Floor", "Ceil", "Round", "Sign"]), x, exact=True)
    elif x.is_float:
        integers = [TensorProto.INT64, TensorProto.INT32, TensorProto.INT16, TensorProto.BOOL]
        g.op("Cast", x, to=g.choice(integers))
    else:
        g.op("Cast", x, to=TensorProto.FLOAT, exact=True)


def integer_arithmetic(g: Graph) -> None:
    x = g.pick(lambda x: x.array.dtype.kind == "i")
    y = g.given(g.rng.choice([-3, -2, 1, 2, 5], x.shape[-1:]), x.array.dtype, as_input=0.5)
    g.op(g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Max", "BitwiseXor"]), x, y)


def reduction(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.array.size)
    name, axes, keep = g.choice(REDUCTIONS), g.axes(x), g.between(0, 1)
    if name == "Sum" or g.opset >= 18:
        g.op(f"Reduce{name}", x, g.ints(axes), keepdims=keep, exact=name in ("Max", "Min"))
    else:
        g.op(f"Reduce{name}", x, axes=axes, keepdims=keep, exact=name in ("Max", "Min"))


def along_axis(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.array.size)
    if g.chance(0.25):
        g.op("CumSum", x, g.ints(g.axis(x)), exclusive=g.between(0, 1), reverse=g.between(0, 1))
    else:
        g.op(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis(x))


def ranking(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.exact and x.array.size)
    axis = g.axis(x)
    if g.chance(0.5):
        count = g.ints([g.between(1, x.shape[axis])])
        g.op_outputs(2, "TopK", x, count, axis=axis, largest=g.between(0, 1), exact=True)
    else:
        name, last = g.choice(["ArgMax", "ArgMin"]), g.between(0, 1)
        g.op(name, x, axis=axis, keepdims=g.between(0, 1), select_last_index=last)


def normalisation(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.rank >= 2 and x.array.size)
    channels = x.shape[1:2]
    match g.between(0, 3):
        case 0:
            require(g.opset >= 17)
            shape = x.shape[g.choice([-1, -1, g.axis(x)]) :]
            g.op("LayerNormalization", x, g.data(shape, 0), g.data(shape, 0), axis=-len(shape))
        case 1:
            g.op("InstanceNormalization", x, g.data(channels, 0), g.data(channels, 0))
        case _:
            variance = g.given(g.rng.integers(16, 64, channels) / 32, np.float32)
            g.op("BatchNormalization", x, *(g.data(channels, 0) for _ in range(3)), variance)


def spelt_out_layer_norm(g: Graph) -> None:
    def mean(y: Value) -> Value:
        if g.opset >= 18:
            return g.op("ReduceMean", y, g.ints([-1]))
        return g.op("ReduceMean", y, axes=[-1])

    x = g.pick(lambda x: x.is_float and x.rank and x.array.size)
    centred = g.op("Sub", x, mean(x))
    variance = mean(g.op("Pow", centred, g.given(2, np.float32)))
    spread = g.op("Sqrt", g.op("Add", variance, g.given(1e-5, np.float32, as_input=0)))
    g.op("Mul", g.op("Div", centred, spread), g.data(x.shape[-1:], 0))


def product(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.rank and x.array.size)
    depth, width = x.shape[-1], g.size()
    if x.rank == 2 and g.chance(0.5):
        flipped = g.between(0, 1)
        weights = g.weights([depth, width][:: 1 - 2 * flipped], depth)
        bias = g.data(g.choice([(width,), (x.shape[0], 1), ()]), 0.1)
        g.op("Gemm", x, weights, bias, transB=flipped, alpha=g.choice([1.0, 0.5]), beta=0.75)
    elif x.rank >= 2 and g.chance(0.3):
        g.op("MatMul", g.weights([width, x.shape[-2]], x.shape[-2]), x)
    else:
        batch = [size if g.chance(0.7) else 1 for size in x.shape[:-2]] if g.chance(0.3) else []
        g.op("MatMul", x, g.weights([*batch, depth, width], depth))


def attention(g: Graph) -> None:
    query = g.pick(lambda x: x.is_float and x.rank >= 2 and x.array.size)
    peers = [y for y in g.values if y.shape == query.shape and y.is_float]
    last = query.rank - 1
    keys = g.op("Transpose", g.choice(peers), perm=[*range(last - 1), last, last - 1], exact=True)
    scores = g.op("MatMul", query, keys)
    scores = g.op("Mul", scores, g.given(1 / query.shape[-1], np.float32, as_input=0))
    if g.chance(0.5):
        scores = g.op("Add", scores, g.data(scores.shape[-1:]))
    g.op("MatMul", g.op("Softmax", scores, axis=-1), g.choice(peers))


def einsum(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and 1 <= x.rank <= 5 and x.array.size)
    sizes = dict(zip("abcde", x.shape, strict=False)) | {"z": g.size(9)}
    left = list(sizes)[:-1]
    right = [str(label) for label in g.rng.permutation(list(sizes)) if g.chance(0.6)]
    kept = [str(label) for label in g.rng.permutation(sorted({*left, *right})) if g.chance(0.7)]
    weights = g.weights([sizes[label] for label in right], x.array.size // x.shape[0])
    g.op("Einsum", x, weights, equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


def picture(g: Graph) -> Value:
    return g.pick(lambda x: x.is_float and 3 <= x.rank <= 5 and x.array.size)


def window(g: Graph, x: Value) -> dict[str, list[int]]:
    sizes = [g.choice([1, 1, 2, 3, 3, 3, 5]) for _ in x.shape[2:]]
    if g.chance(0.5):
        sizes = sizes[:1] * len(sizes)
        return {"kernel_shape": sizes, "pads": [size // 2 for size in sizes * 2]}
    return {
        "kernel_shape": sizes,
        "strides": [g.choice([1, 1, 2, 3]) for _ in sizes],
        "pads": [g.between(0, size - 1) for size in sizes * 2],
    }


def convolution(g: Graph) -> None:
    x = picture(g)
    attributes = window(g, x)
    taps, channels = attributes["kernel_shape"], x.shape[1]
    groups = g.choice([1, 1, 1, channels, math.gcd(channels, 2), math.gcd(channels, 4)])
    each = g.size(40) if groups == 1 else g.choice([1, 1, 2, 3, 8])
    bias = g.data([groups * each], 0.05) if g.chance(0.7) else None
    depth = channels // groups * math.prod(taps)
    if g.chance(0.2):
        attributes["dilations"] = [g.between(1, 2) for _ in taps]
    if g.chance(0.15):
        name, shape = "ConvTranspose", [channels, each, *taps]
    else:
        name, shape = "Conv", [groups * each, channels // groups, *taps]
    g.op(name, x, g.weights(shape, depth), bias, group=groups, exact=False, **attributes)


def pool(g: Graph) -> None:
    x = picture(g)
    attributes = window(g, x)
    before, after = attributes["pads"][: x.rank - 2], attributes["pads"][x.rank - 2 :]
    reaches = zip(x.shape[2:], before, after, attributes["kernel_shape"], strict=True)
    require(all(size + first + last >= taps for size, first, last, taps in reaches))
    match g.between(0, 4):
        case 0:
            g.op(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
        case 1 | 2:
            g.op("AveragePool", x, count_include_pad=g.between(0, 1), exact=False, **attributes)
        case _:
            g.op("MaxPool", x, exact=True, **attributes)


def resize(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.rank == 4 and x.array.size)
    mode = g.choice(["nearest", "linear", "cubic"])
    scales = [1, 1, g.choice([1, 2, 2, 4, 0.5]), g.choice([2, 2, 4, 0.5])]
    require(all(size * scale % 1 == 0 for size, scale in zip(x.shape, scales, strict=True)))
    rules = ["half_pixel", "asymmetric"] + ([] if mode == "nearest" else ["align_corners"])
    g.op(
        "Resize",
        x,
        None,
        g.given(scales, np.float32),
        mode=mode,
        coordinate_transformation_mode=g.choice(rules),
        nearest_mode=g.choice(["floor", "round_prefer_floor"]),
    )


# How often each is tried.
RECIPES = {
    activation: 8,
    of_positive: 1,
    binary: 9,
    select: 2,
    convert: 2,
    integer_arithmetic: 2,
    reduction: 3,
    along_axis: 2,
    ranking: 2,
    normalisation: 4,
    spelt_out_layer_norm: 1,
    product: 5,
    attention: 1,
    einsum: 1,
    convolution: 10,
    pool: 3,
    resize: 2,
}
