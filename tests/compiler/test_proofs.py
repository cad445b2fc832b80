import numpy as np
from onnx.helper import make_node

from tests.compiler.proofs import check, judge, random_subjects, suite_subjects
from tests.support.daemon import BUILD
from tests.support.jobs import make_model


def expect_confirmed(verdicts, least):
    assert [verdict for verdict in verdicts if verdict.startswith("WRONG")] == []
    assert verdicts["proved and confirmed"] >= least


def test_a_false_proof_would_be_noticed():
    fed = {"x": np.arange(3, dtype=np.float32)[None]}
    model = make_model([make_node("Softmax", ["x"], ["y"], axis=0)], fed, ["y"], symbolic=True)
    assert judge(model, fed, 2).startswith("WRONG")


def test_on_onnx_cases():
    expect_confirmed(check(suite_subjects(), BUILD, [2]), 500)


def test_on_random_graphs():
    expect_confirmed(check(random_subjects(range(100)), BUILD), 20)
