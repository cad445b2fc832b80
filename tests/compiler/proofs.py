"""Holds the compiler's proof that jobs may be batched against ONNX Runtime.

ONNX's cases and random graphs get a free first axis. Wherever the proof then holds, ONNX Runtime
must give for the joined inputs of several jobs what it gives for each. It needs no GPU.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import onnx

from tests.conformance.cases import INSTALLED_DATA, find_cases, read_tensor
from tests.graphs.run import TOLERANCES, difference, generate
from tests.support.daemon import BUILD
from tests.support.jobs import Array, reference_session

Inputs = dict[str, Array]
Subject = tuple[str, onnx.ModelProto, Inputs]
SIZES = (2, 4)


def suite_subjects() -> Iterator[Subject]:
    for name, folder in find_cases(INSTALLED_DATA).items():
        model = onnx.load(folder / "model.onnx")
        weights = {tensor.name for tensor in model.graph.initializer}
        entries = [entry for entry in model.graph.input if entry.name not in weights]
        if entries and all(entry.type.HasField("tensor_type") for entry in entries):
            paths = (folder / "test_data_set_0" / f"input_{i}.pb" for i in range(len(entries)))
            names = (entry.name for entry in entries)
            yield name, model, dict(zip(names, map(read_tensor, paths), strict=True))


def random_subjects(seeds: range) -> Iterator[Subject]:
    for seed in seeds:
        yield f"seed {seed}", *generate(seed)


def freed(model: onnx.ModelProto, inputs: Inputs, fed: Inputs) -> onnx.ModelProto:
    """Those that are fed get a free first axis, and the other inputs become weights."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    del graph.value_info[:], graph.input[:]
    for output in graph.output:
        output.ClearField("type")
    for name, array in inputs.items():
        if name in fed:
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = [None, *array.shape[1:]]
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return result


def ways_to_feed(inputs: Inputs) -> Iterator[Inputs]:
    """Each input by itself and all together, whole and with a single row."""
    usable = {name: a for name, a in inputs.items() if a.ndim > 0 and a.dtype.kind in "biuf"}
    choices = [{name: array} for name, array in usable.items()][:3]
    for fed in [*choices, usable] if len(usable) > 1 else choices:
        yield fed
        if any(len(array) > 1 for array in fed.values()):
            yield {name: array[:1] for name, array in fed.items()}


def another_job(fed: Inputs, random: np.random.Generator) -> Inputs:
    """Shuffled indices stay in range. Floats shrink too, so that sums and extremes differ."""
    job = {}
    for name, array in fed.items():
        job[name] = random.permutation(array.flatten()).reshape(array.shape)
        if array.dtype.kind == "f":
            job[name] *= array.dtype.type(random.uniform(0.3, 0.9))
    return job


def finite(array: Array) -> Array:
    return np.nan_to_num(array, nan=7, posinf=8, neginf=9) if array.dtype.kind == "f" else array


def judge(model: onnx.ModelProto, fed: Inputs, size: int) -> str:
    random = np.random.default_rng(size)
    jobs = [another_job(fed, random) for _ in range(size)]
    alone = None
    with suppress(Exception):
        session = reference_session(model)
        alone = [session.run(None, job) for job in jobs]
    if alone is None:
        return "proved, with no reference"

    joined = {name: np.concatenate([job[name] for job in jobs]) for name in fed}
    try:
        together = session.run(None, joined)
    except Exception:
        return "proved, with no reference for the batch"
    for found, *parts in zip(together, *alone, strict=True):
        expected = np.concatenate([part.ravel() for part in parts])
        tolerance = TOLERANCES["fp16" if found.dtype == np.float16 else "fp32"]
        if text := difference(finite(found.ravel()), finite(expected), tolerance):
            return f"WRONG: {text}"
    return "proved and confirmed"


def check(subjects: Iterable[Subject], build: Path, sizes: Iterable[int] = SIZES) -> Counter[str]:
    """Counts the verdicts. A wrong one names its subject."""
    verdicts: Counter[str] = Counter()
    pipe = subprocess.PIPE
    with (
        tempfile.NamedTemporaryFile(prefix="vkinfer-") as file,
        subprocess.Popen(build / "tests/compiler/prove", stdin=pipe, stdout=pipe) as prover,
    ):
        assert prover.stdin
        assert prover.stdout
        for name, original, inputs in subjects:
            for fed in ways_to_feed(inputs):
                model = freed(original, inputs, fed)
                Path(file.name).write_bytes(model.SerializeToString())
                rows = " ".join(str(len(array)) for array in fed.values())
                for size in sizes:
                    prover.stdin.write(f"{file.name} {size} {rows}\n".encode())
                    prover.stdin.flush()
                    if not (answer := prover.stdout.readline()):
                        raise RuntimeError(f"the proof crashed on {name}")
                    verdict = judge(model, fed, size) if answer == b"proved\n" else "not proved"
                    if verdict.startswith("WRONG"):
                        verdict += f" ({name}, {size} jobs, {list(fed)} with rows {rows})"
                    verdicts[verdict] += 1
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    parser.add_argument("--count", type=int, default=1000, help="of random graphs")
    parser.add_argument("--no-suite", action="store_true", help="leave out ONNX's cases")
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder with the programs")
    options = parser.parse_args()

    seeds = range(options.seed, options.seed + options.count)
    subjects = chain([] if options.no_suite else suite_subjects(), random_subjects(seeds))
    verdicts = check(subjects, options.build)
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:6} {verdict}")
    return any(verdict.startswith("WRONG") for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
