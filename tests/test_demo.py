import numpy as np
import onnxruntime
import pytest

from demo import upscale
from tests.models.store import BOUNDS, relative_error


def test_the_upscaler_beats_bicubic_on_an_unseen_picture(daemon, tmp_path):
    result = upscale.compare(daemon, tmp_path)
    assert result.network_psnr > result.bicubic_psnr + 1


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 37, 21)])
def test_the_upscaler_agrees_with_onnx_runtime(daemon, shape, precision):
    inputs = {"picture": np.random.default_rng(0).random(shape, np.float32)}
    (expected,) = onnxruntime.InferenceSession(upscale.MODEL).run(None, inputs)
    found = daemon.run(upscale.MODEL, *daemon.input_options(inputs), "--precision", precision)
    assert found[0].shape == expected.shape
    assert relative_error(found, {"upscaled": expected}) <= BOUNDS[precision]
