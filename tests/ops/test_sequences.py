"""Einsum against NumPy; attention and recurrent layers against ONNX Runtime."""

import numpy as np
import pytest

from tests.ops.single_node import assert_same, check_node, floats, run_node
from tests.support.jobs import JobError


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 4), (2, 3, 6, 4)]),
        ("bchw, bnc -> bnhw", [(2, 3, 4, 5), (2, 6, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl,l->i", [(2, 3), (3, 4), (4, 5), (5,)]),
        ("iji,kjj->ki", [(3, 4, 3), (2, 4, 4)]),
        ("iii", [(3, 3, 3)]),
        (" i j - > j ", [(2, 3)]),
        ("bA,c", [(2, 3), (4,)]),
        ("ij,ij->i", [(3, 1), (3, 5)]),
        (",i->", [(), (4,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(runner, equation, shapes):
    arrays = [floats(*shape, seed=index) for index, shape in enumerate(shapes)]
    found = run_node(runner, "Einsum", *arrays, equation=equation, fed=len(arrays))
    assert_same(found, [np.asarray(np.einsum(equation.replace(" ", ""), *arrays))])


@pytest.mark.parametrize(
    "equation", ["ij", "ij,jk,kl", "i,jk", "ij,ij", "ij,jk->ii", "ij,j.k", "ij,jk->z"]
)
def test_bad_equations(runner, equation):
    with pytest.raises(JobError, match=r"equation|label"):
        run_node(runner, "Einsum", floats(2, 3), floats(3, 4), equation=equation)


@pytest.mark.parametrize(
    ("key_heads", "options"), [(6, {}), (2, {"is_causal": 1, "softcap": 2.0}), (1, {"scale": 0.2})]
)
def test_attention_with_a_past(runner, key_heads, options):
    query = floats(2, 5, 6 * 8)
    key, value = (floats(2, 5, key_heads * 8, seed=seed) for seed in (1, 2))
    pasts = [floats(2, key_heads, 3, 8, seed=seed) for seed in (1, 2)]
    mask = (floats(2, 1, 5, 8) > 0) | (np.arange(8) == 0)
    options = options | {"q_num_heads": 6, "kv_num_heads": key_heads, "opset": 23}
    check_node(runner, "Attention", query, key, value, mask, *pasts, fed=6, outputs=3, **options)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("RNN", {"activations": ["LeakyRelu", "Elu"], "activation_alpha": [0.2, 0.7]}),
        ("GRU", {"clip": 0.8}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.8}),
        (
            "LSTM",
            {
                "activations": [
                    "HardSigmoid",
                    "Tanh",
                    "ScaledTanh",
                    "Sigmoid",
                    "Affine",
                    "Softplus",
                ],
                "activation_alpha": [0.3, 0.9, 0.5],
                "activation_beta": [0.4, 1.2, 0.1],
            },
        ),
    ],
)
def test_bidirectional_layers_with_lengths(runner, operator, options):
    sums = GATES[operator] * 5
    weights = [floats(2, sums, 3) / 2, floats(2, sums, 5) / 2, floats(2, 2 * sums)]
    rest = [np.int32([4, 1, 3]), floats(2, 3, 5)]
    rest += [floats(2, 3, 5, seed=1), floats(2, 15)] if operator == "LSTM" else []
    options = options | {"direction": "bidirectional", "hidden_size": 5, "fed": 5}
    outputs = 3 if operator == "LSTM" else 2
    check_node(runner, operator, floats(4, 3, 3), *weights, *rest, outputs=outputs, **options)


def test_a_long_sequence_in_reverse(runner):
    weights = floats(1, 32, 4) / 3, floats(1, 32, 8) / 3
    check_node(runner, "LSTM", floats(300, 2, 4), *weights, hidden_size=8, direction="reverse")
