"""Exports the zoo to a folder, with sample inputs and ONNX Runtime's results for them.

Models that are already there are kept, and reading them needs only NumPy.
"""

import argparse
import json
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.models.catalog import CATALOG, Array, Tensors, repeat_samples, select

CORES = len(os.sched_getaffinity(0))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vkinfer"
# The most that relative_error() may be.
BOUNDS = {"fp32": 1e-4, "fp16": 1e-2}


def relative_l2(found: Array, expected: Array) -> float:
    wide = expected.astype(np.float64)
    error = float(np.linalg.norm(found.reshape(wide.shape) - wide) / np.linalg.norm(wide))
    return error if np.isfinite(error) else np.inf


def relative_error(found: list[Array], expected: Tensors) -> float:
    """The relative L2 error of the worst sample of the worst output."""
    return max(
        relative_l2(sample, reference)
        for output, references in zip(found, expected.values(), strict=True)
        for sample, reference in zip(output, references, strict=True)
    )


@dataclass(frozen=True)
class StoredModel:
    root: Path
    name: str

    def file(self, suffix: str) -> Path:
        return self.root / f"{self.name}.{suffix}"

    @property
    def onnx(self) -> Path:
        return self.file("onnx")

    def inputs(self, batch: int) -> Tensors:
        return repeat_samples(dict(np.load(self.file("inputs.npz"))), batch)

    def expected(self, batch: int) -> Tensors:
        return repeat_samples(dict(np.load(self.file("expected.npz"))), batch)

    def work(self) -> dict[str, int]:
        return json.loads(self.file("json").read_text())

    def spread(self) -> float:
        """How far apart the results for two inputs are, measured like an error."""
        return max(relative_l2(pair[0], pair[1]) for pair in self.expected(2).values())


def export(stored: StoredModel, threads: int) -> None:
    import onnxruntime
    import torch

    from tests.models import work, zoo

    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    spec = CATALOG[stored.name]
    model = zoo.build(stored.name)
    zoo.export(stored.name, model, stored.onnx)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(stored.onnx, options, ["CPUExecutionProvider"])
    inputs = spec.make_inputs(spec.samples)
    expected = dict(zip(spec.outputs, session.run(None, inputs), strict=True))
    np.savez(stored.file("inputs.npz"), allow_pickle=False, **inputs)
    np.savez(stored.file("expected.npz"), allow_pickle=False, **expected)

    # Written last, because it marks the export as complete.
    counts = work.count_work(model, [torch.from_numpy(array[:1]) for array in inputs.values()])
    stored.file("json").write_text(json.dumps(counts))


def export_missing(root: Path, names: list[str], jobs: int) -> None:
    models = [StoredModel(root, name) for name in dict.fromkeys(names)]
    missing = [model for model in models if not model.file("json").exists()]
    if not missing:
        return
    print(f"exporting {', '.join(model.name for model in missing)} to {root}", flush=True)
    root.mkdir(parents=True, exist_ok=True)
    workers = min(jobs, len(missing))
    # More threads than cores, since the small models finish long before the large ones.
    threads = min(jobs, 3 * jobs // workers)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(export, missing, [threads] * len(missing)))


def add_store_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", type=Path, default=CACHE / "models", help="for exported models")
    parser.add_argument("--jobs", type=int, default=CORES, help="processes that prepare models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["seeded"], help="models or groups")
    add_store_options(parser)
    arguments = parser.parse_args()
    export_missing(arguments.store, select(arguments.models), arguments.jobs)


if __name__ == "__main__":
    main()
