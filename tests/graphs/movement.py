"""Recipes for the operators that move elements. They take any type."""

import math

import numpy as np

from tests.graphs.graph import Graph, Value, require


def tensor(g: Graph) -> Value:
    return g.pick(lambda x: x.rank)


def like(g: Graph, x: Value, shape: list[int]) -> Value:
    return g.given(g.rng.integers(-64, 65, shape) / 32, x.array.dtype, as_input=0.5)


def indices_into(g: Graph, size: int, shape: list[int]) -> Value:
    require(size)
    return g.given(g.rng.integers(-size, size, shape), np.int64, as_input=0.5)


def transpose(g: Graph) -> None:
    x = tensor(g)
    g.op("Transpose", x, perm=g.rng.permutation(x.rank).tolist(), exact=True)


def reshape(g: Graph) -> None:
    x = g.pick(lambda x: x.array.size)
    rest, shape = x.array.size, []
    for _ in range(g.between(0, 4)):
        shape.append(g.choice([size for size in range(1, 41) if rest % size == 0]))
        rest //= shape[-1]
    shape.insert(g.between(0, len(shape)), g.choice([rest, -1]))
    g.op("Reshape", x, g.ints(shape), exact=True)


def computed_reshape(g: Graph) -> None:
    """The shape arithmetic that exporters write for symbolic sizes."""
    x = g.pick(lambda x: x.rank and x.array.size)
    size = g.op("Gather", g.op("Shape", x), g.ints(g.axis(x)))
    shape = g.op("Concat", g.op("Unsqueeze", size, g.ints([0])), g.ints([-1]), axis=0)
    g.op("Reshape", x, shape, exact=True)


def change_rank(g: Graph) -> None:
    x = tensor(g)
    if 1 in x.shape and g.chance(0.5):
        g.op("Squeeze", x, g.ints([x.shape.index(1)]), exact=True)
    elif x.rank < 6 and g.chance(0.7):
        g.op("Unsqueeze", x, g.ints([g.axis(x)]), exact=True)
    else:
        g.op("Flatten", x, axis=g.axis(x), exact=True)


def slice_(g: Graph) -> None:
    x = tensor(g)
    axes = g.axes(x)[:2]
    starts, ends, steps = [], [], []
    for axis in axes:
        size = x.shape[axis]
        low, high = g.between(0, size // 2), g.between(size // 2, size + 1)
        steps.append(g.choice([1, 1, 1, 1, 2, 3, -1, -2]))
        starts.append(low if steps[-1] > 0 else high)
        ends.append(high if steps[-1] > 0 else low - size - 1)
    g.op("Slice", x, *map(g.ints, (starts, ends, axes, steps)), exact=True)


def split(g: Graph) -> None:
    x = tensor(g)
    axis = g.choice([g.axis(x), min(1, x.rank - 1)])
    cuts = sorted(g.between(1, x.shape[axis] - 1) for _ in range(g.between(1, 2)))
    sizes = np.diff([0, *cuts, x.shape[axis]])
    g.op_outputs(len(sizes), "Split", x, g.ints(sizes), axis=axis, exact=True)


def concat(g: Graph) -> None:
    x = tensor(g)
    axis = g.choice([g.between(0, x.rank - 1), min(1, x.rank - 1)])

    def outline(y: Value) -> tuple[object, ...]:
        return y.array.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]

    peers = [y for y in g.values if outline(y) == outline(x)]
    peers.append(like(g, x, [*x.shape[:axis], g.size(9), *x.shape[axis + 1 :]]))
    parts = [g.choice(peers) for _ in range(g.between(1, 3))]
    parts.insert(g.between(0, len(parts)), x)
    g.op("Concat", *parts, axis=axis, exact=True)


def repeat(g: Graph) -> None:
    x = tensor(g)
    if g.chance(0.5):
        g.op("Tile", x, g.ints([g.choice([1, 1, 2, 3]) for _ in x.shape]), exact=True)
    else:
        g.op("Expand", x, g.ints([g.size(5) if size == 1 else 1 for size in x.shape]), exact=True)


def pad(g: Graph) -> None:
    x = g.pick(lambda x: x.rank and x.array.size)
    mode = g.choice(["constant", "constant", "edge", "reflect"])
    least = -1 if mode == "constant" and min(x.shape) > 2 else 0
    first = 2 if x.rank > 2 and g.chance(0.7) else 0
    pads = [
        g.between(least, min(2, size - 1)) if axis >= first else 0
        for _ in range(2)
        for axis, size in enumerate(x.shape)
    ]
    fill = like(g, x, []) if g.chance(0.3) else None
    g.op("Pad", x, g.ints(pads), fill, mode=mode, exact=True)


def blocks(g: Graph) -> None:
    x = g.pick(lambda x: x.rank == 4 and x.is_float)
    if x.shape[1] % 4 == 0 and g.chance(0.7):
        g.op("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]), exact=True)
    else:
        g.op("SpaceToDepth", x, blocksize=2, exact=True)


def gather(g: Graph) -> None:
    x = g.pick(lambda x: 1 <= x.rank <= 6)
    axis = g.axis(x)
    match g.between(0, 3):
        case 0:
            shape = [g.between(min(size, 1), size) for size in x.shape]
            g.op("GatherElements", x, indices_into(g, x.shape[axis], shape), axis=axis, exact=True)
        case 1:
            sizes = x.shape[: g.between(1, x.rank)]
            tuples = indices_into(g, min(sizes), [g.size(9), len(sizes)])
            g.op("GatherND", x, tuples, exact=True)
        case _:
            shape = [g.size(8) for _ in range(g.between(0, 2))]
            g.op("Gather", x, indices_into(g, x.shape[axis], shape), axis=axis, exact=True)


def scatter(g: Graph) -> None:
    x = g.pick(lambda x: x.is_float and x.rank and x.array.size)
    if g.chance(0.5):
        axis, shape = g.axis(x), [g.between(1, size) for size in x.shape]
        indices, updates = indices_into(g, x.shape[axis], shape), like(g, x, shape)
        reduction = g.choice(["add", "mul", "max", "min"])
        g.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
        return
    length = g.between(1, x.rank)
    places = g.rng.permutation(math.prod(x.shape[:length]))[: g.size()]
    tuples = g.given(np.transpose(np.unravel_index(places, x.shape[:length])), np.int64, 0.5)
    g.op("ScatterND", x, tuples, like(g, x, [len(places), *x.shape[length:]]), exact=True)


def mask(g: Graph) -> None:
    g.op("Trilu", tensor(g), g.ints(g.between(-2, 2)), upper=g.between(0, 1), exact=True)


def data_dependent(g: Graph) -> None:
    x = g.pick(lambda x: x.rank and x.exact and x.array.size)
    axis = g.axis(x)
    match g.between(0, 2):
        case 0:
            g.op("NonZero", x)
        case 1:
            g.op_outputs(4, "Unique", x, sorted=g.between(0, 1), exact=True)
        case _:
            condition = g.given(g.rng.random(x.shape[axis]) < 0.6, as_input=0.7)
            g.op("Compress", x, condition, axis=axis, exact=True)


# How often each is tried.
RECIPES = {
    transpose: 6,
    reshape: 4,
    computed_reshape: 1,
    change_rank: 2,
    slice_: 5,
    split: 3,
    concat: 6,
    repeat: 2,
    pad: 3,
    blocks: 2,
    gather: 3,
    scatter: 1,
    mask: 1,
    data_dependent: 1,
}
