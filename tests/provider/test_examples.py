"""The examples of docs/onnxruntime.md, as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

from tests.docs.pages import fenced
from tests.provider.sessions import LIBRARY, RELEASE, jobs_by_model, jobs_since, model
from tests.support.daemon import BUILD, SOURCE

PAGE = SOURCE / "docs/onnxruntime.md"
BRIDGE = "libonnxruntime_providers_shared.so"
NEGATE = model("(float[1] x) => (float[1] y) { y = Neg(x) }")
DECODER = model("""(float[1] input_ids, float[P] past) => (float[1] logits, float[T] present) {
    logits = Neg(input_ids)  present = Concat<axis=0>(past, input_ids) }""")
PYTHON = """
import numpy, onnxruntime, vkinfer
tokens = numpy.float32([2])
cache = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.float32([1]))
{}
assert session.run(None, {{"x": tokens}})[0] == -2
{}
assert logits.numpy() == -2 and cache.numpy().tolist() == [1, 2]
"""
C = """
#include <onnxruntime_c_api.h>
#include <string.h>

int main(void) {
    const OrtApi *ort = OrtGetApiBase()->GetApi(23);
    const OrtEpDevice *const *devices;
    OrtEnv *env; OrtSessionOptions *options; OrtSession *session; OrtMemoryInfo *memory;
    OrtValue *x, *y = NULL;
    size_t count;
    float two = 2, *result;

    if (ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "", &env) || ort->CreateSessionOptions(&options))
        return 1;
    EXAMPLE
    return ort->CreateSession(env, "model.onnx", options, &session) ||
           ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory) ||
           ort->CreateTensorWithDataAsOrtValue(memory, &two, 4, (int64_t[]){1}, 1, 1, &x) ||
           ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){x}, 1,
                    (const char *[]){"y"}, 1, &y) ||
           ort->GetTensorMutableData(y, (void **)&result) || *result != -2;
}
"""


@pytest.fixture
def count_jobs(daemon, environment, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NEGATE)
    (tmp_path / "decoder.onnx").write_bytes(DECODER)

    def run(*command):
        before = jobs_by_model(daemon)
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
        return jobs_since(daemon, before)

    return run


@pytest.mark.skipif(RELEASE < 25, reason="plugins cannot be named")
def test_python(count_jobs):
    assert count_jobs(sys.executable, "-c", PYTHON.format(*fenced(PAGE, "python"))) == 2


def test_c(count_jobs, tmp_path):
    [example] = fenced(PAGE, "c")
    example = re.sub(r'"/usr/\S+\.so"', f'"{LIBRARY}"', example)
    (tmp_path / "main.c").write_text(C.replace("EXAMPLE", example))
    [flags] = re.findall(r"^ONNXRUNTIME_CFLAGS = (.*)", (BUILD / "Makefile").read_text(), re.M)
    [runtime] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    # Without it, 1.23 registers no plugin.
    (tmp_path / BRIDGE).symlink_to(runtime.with_name(BRIDGE))
    command = ["cc", "-w", *flags.split(), "main.c", runtime, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert count_jobs(tmp_path / "a.out") == 1
