"""The ways that exporters spell the parts of a transformer, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests.ops.single_node import assert_same, floats
from tests.support.jobs import make_model, reference_session

BATCH, HEADS, LENGTH, SIZE = 2, 2, 19, 8
WIDTH = HEADS * SIZE
LOWEST = np.finfo(np.float32).min


class Graph:
    """Calling an attribute adds a node of that type. Anything but a name becomes a constant."""

    def __init__(self):
        self.nodes, self.constants = [], {}

    def name(self, argument):
        if isinstance(argument, str):
            return argument
        name = f"constant{len(self.constants)}"
        dtype = np.float32 if isinstance(argument, float) else None
        self.constants[name] = np.asarray(argument, dtype)
        return name

    def __getattr__(self, operator):
        def add(*arguments, **attributes):
            result = f"value{len(self.nodes)}"
            names = [self.name(argument) for argument in arguments]
            self.nodes.append(onnx.helper.make_node(operator, names, [result], **attributes))
            return result

        return add


def check(runner, tmp_path, graph, inputs, outputs, opset=17):
    """Returns the shaders of the plan."""
    model = make_model(graph.nodes, inputs, outputs, graph.constants, opset=opset, symbolic=True)
    assert_same(runner.run(model, inputs), reference_session(model).run(None, inputs))

    onnx.save(model, tmp_path / "model.onnx")
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    plan = runner.command("plan", tmp_path / "model.onnx", *shapes)
    return [dispatch["shader"].split("_")[0] for dispatch in plan["dispatches"]]


def layer_inputs():
    visible = floats(BATCH, 1, 1, LENGTH) > -0.5
    visible[0] = False
    return {"x": floats(BATCH, LENGTH, WIDTH), "visible": visible}


def projections(g):
    """The keys have no bias, and the values a scale for each column."""
    q, k, v = (g.MatMul("x", floats(WIDTH, WIDTH, seed=seed) / 4) for seed in range(3))
    return g.Add(q, floats(WIDTH)), k, g.Mul(g.Add(v, floats(WIDTH, seed=1)), floats(WIDTH, seed=2))


def heads(g, x):
    return g.Transpose(g.Reshape(x, [0, 0, HEADS, SIZE]), perm=[0, 2, 1, 3])


def padding(g, hidden=LOWEST):
    return g.Where("visible", 0.0, float(hidden))


def causal():
    return np.tri(LENGTH, dtype=bool)


SCORES = {
    "divided": lambda g, s: g.Add(g.Div(s, 2.8), padding(g)),
    "scaled after the mask": lambda g, s: g.Mul(g.Add(padding(g, -1e30), s), 0.3),
    "subtracted": lambda g, s: g.Sub(s, g.Where("visible", 0.0, 1e30)),
    "filled": lambda g, s: g.Where(g.Not("visible"), -1e4, s),
    "filled twice": lambda g, s: g.Where("visible", g.Where(causal(), s, -1e4), -2e4),
    "causal, then padded": lambda g, s: g.Add(g.Where(causal(), s, -1e35), padding(g, -1e35)),
    "biased, then filled": lambda g, s: g.Where(
        "visible", g.Add(s, floats(HEADS, LENGTH, LENGTH)), float(LOWEST)
    ),
    "bounded": lambda g, s: g.Max(g.Add(s, padding(g, -np.inf)), float(LOWEST)),
}
UNFUSED_SCORES = {
    "negative scale": lambda g, s: g.Add(g.Mul(s, -0.5), padding(g)),
    "filled lightly, then biased": lambda g, s: g.Add(
        g.Where("visible", s, -3.0), floats(LENGTH, LENGTH)
    ),
    "capped": lambda g, s: g.Add(g.Tanh(s), padding(g)),
}


@pytest.mark.parametrize("spelling", SCORES | UNFUSED_SCORES)
def test_steps_before_the_softmax(runner, tmp_path, spelling):
    g = Graph()
    q, k, v = (heads(g, x) for x in projections(g))
    scores = (SCORES | UNFUSED_SCORES)[spelling](g, g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])))
    y = g.MatMul(g.Softmax(scores, axis=3), v)

    shaders = check(runner, tmp_path, g, layer_inputs(), [y], opset=12)
    assert shaders.count("attention") == (spelling in SCORES)
    assert shaders.count("product") == (1 if spelling in SCORES else 3)


@pytest.mark.parametrize(
    ("hidden", "options"),
    [
        (None, {"is_causal": 1}),
        (-np.inf, {}),
        (-np.inf, {"softcap": 2.0}),
        (LOWEST, {"softcap": 2.0}),
    ],
)
def test_the_attention_operator_keeps_keys_hidden(runner, tmp_path, hidden, options):
    """The first job of the batch sees no key at all."""
    g, inputs = Graph(), layer_inputs()
    if hidden == LOWEST:
        inputs["visible"][..., 0] = True
    mask = g.Expand("visible" if hidden is None else padding(g, hidden), [LENGTH, 1])
    y = g.Attention(*(heads(g, x) for x in projections(g)), mask, **options)

    shaders = check(runner, tmp_path, g, inputs, [y], opset=23)
    assert shaders.count("attention") == ("softcap" not in options)


def batch_first(g, x):
    return g.Reshape(heads(g, x), [BATCH * HEADS, LENGTH, SIZE])


def length_first(g, x):
    return g.Transpose(g.Reshape(x, [LENGTH, BATCH * HEADS, SIZE]), perm=[1, 0, 2])


@pytest.mark.parametrize("merge", [batch_first, length_first])
def test_batch_and_heads_on_one_axis_cost_no_copy(runner, tmp_path, merge):
    g = Graph()
    q, k, v = (merge(g, x) for x in projections(g))
    scores = g.MatMul(g.Mul(q, 0.3), g.Transpose(k, perm=[0, 2, 1]))
    y = g.MatMul(g.Softmax(scores), v)
    x = floats(BATCH, LENGTH, WIDTH) if merge is batch_first else floats(LENGTH, BATCH, WIDTH)

    assert check(runner, tmp_path, g, {"x": x}, [y]) == ["elementwise", "product", "attention"]


def test_a_softmax_over_the_queries_is_no_attention(runner, tmp_path):
    g = Graph()
    q, k, v = (heads(g, x) for x in projections(g))
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), axis=2), v)

    assert "attention" not in check(runner, tmp_path, g, {"x": floats(BATCH, LENGTH, WIDTH)}, [y])


@pytest.mark.parametrize("length", [3, LENGTH])
def test_ranges_as_indices_and_in_comparisons(runner, tmp_path, length):
    g = Graph()
    columns = g.Range(0, g.Gather(g.Shape("x"), 1), 1)
    rows = g.Reshape(g.Range(0, g.Gather(g.Shape("x"), 0), 1), [-1, 1])
    pairs = [g.Unsqueeze(g.Expand(part, g.Shape("x")), [2]) for part in (rows, columns)]
    outputs = [
        g.Gather(g.Reshape("x", [-1]), g.Add(g.Mul(rows, length), columns)),
        g.GatherND("x", g.Concat(*pairs, axis=2)),
        g.Gather("x", g.Sub(length - 1, columns), axis=1),
        g.Gather(floats(64, 4), g.Slice(np.arange(2, 50), [0], g.Shape(columns))),
        g.Gather(floats(64, 4), g.Slice(np.full(50, 7), [0], g.Shape(columns))),
        *(g.Less(columns, bound) for bound in (0, 1, length - 1, length)),
        *(g.LessOrEqual(columns, bound) for bound in (-1, 0, length - 2, length - 1)),
    ]

    assert "gather" not in check(runner, tmp_path, g, {"x": floats(BATCH, length)}, outputs)


def test_a_class_token_and_positions(runner, tmp_path):
    g = Graph()
    grid = g.Conv("x", floats(WIDTH, 3, 2, 2), strides=[2, 2])
    patches = g.Transpose(g.Reshape(grid, [0, 0, -1]), perm=[0, 2, 1])
    token = g.Expand(floats(1, 1, WIDTH), [BATCH, 1, 1])
    y = g.Sub(floats(1, 7, WIDTH), g.Concat(token, patches, axis=1))

    check(runner, tmp_path, g, {"x": floats(BATCH, 3, 4, 6)}, [y])
