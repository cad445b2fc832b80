"""The published MiniLM files, plain and quantised, against ONNX Runtime."""

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from tests.models.applications.files import judge, model_files, prepare


@pytest.mark.parametrize(
    ("name", "precision"), [("minilm", "fp32"), ("minilm", "fp16"), ("minilm_quantised", "fp32")]
)
def test_padded_batch(daemon, tmp_path, name, precision):
    (file,) = model_files(name, tmp_path, offline=False)
    try:
        prepare(file, threads=1)
    except LocalEntryNotFoundError:
        pytest.skip("the model hub cannot be reached")

    options = daemon.input_options(file.application.make_cases()[0])
    found = daemon.run(file.onnx, *options, "--precision", precision)
    error, bound = judge(file, 0, found, precision)
    assert error <= bound
