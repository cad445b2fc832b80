"""Times vkinfer and its peers on the same models, and checks every result."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tests.bench.floors import add_ceiling_options, ceilings_of, floor
from tests.bench.peers import PEERS, VULKAN_PEERS
from tests.bench.report import OURS, Results, draw_chart, format_report
from tests.bench.rows import Row, select_rows
from tests.bench.workers import WARM_UP_SECONDS, Result, time_peer
from tests.models.store import (
    BOUNDS,
    StoredModel,
    add_store_options,
    export_missing,
    relative_error,
)
from tests.support.daemon import BUILD, CommandError, Daemon, start_daemon

NO_MATRIX_CONFIG = "[gpu]\nmatrix_units = no\n"


def time_vkinfer(daemon: Daemon, row: Row, tune: bool, arguments: argparse.Namespace) -> Result:
    """The time is `vkinfer bench`'s: in a client, from the call to the result in shared memory."""
    model = StoredModel(arguments.store, row.model)
    options = [*daemon.input_options(model.inputs(row.batch)), "--precision", row.precision]
    result: Result = {}
    if tune:
        start = time.monotonic()
        daemon.json(
            "tune", model.onnx, *options, "--effort", arguments.effort, timeout=arguments.limit
        )
        result["tune_s"] = time.monotonic() - start

    first = daemon.run(model.onnx, *options)
    daemon.wait_for_background(arguments.limit)
    results = first, daemon.run(model.onnx, *options)
    error = max(relative_error(found, model.expected(row.batch)) for found in results)
    if error > BOUNDS[row.precision]:
        return {"failure": f"a wrong result, with an error of {error:.1e}"}
    daemon.json("bench", model.onnx, *options, "--seconds", WARM_UP_SECONDS)
    timing = daemon.json("bench", model.onnx, *options, "--seconds", arguments.seconds)
    plan = daemon.json("plan", model.onnx, *options)
    device = daemon.json("status")["device"]["name"]
    return result | {
        "ms": timing["p50_ms"],
        "p99_ms": timing["p99_ms"],
        "gpu_ms": timing["gpu_ms"],
        "error": error,
        "dispatches": len(plan["dispatches"]),
        "barriers": plan["barriers"],
        "activation_bytes": plan["activation_bytes"],
        "peak_live_bytes": plan["peak_live_bytes"],
        "device": device,
        "engine": f"vkinfer on {device}",
    }


def run_ours(
    engine: str, rows: list[Row], arguments: argparse.Namespace
) -> Iterator[tuple[Row, Result]]:
    tune = engine in ("tuned", "no-matrix-tuned")
    config = NO_MATRIX_CONFIG if engine.startswith("no-matrix") else ""
    state = arguments.state if tune else None
    for row in rows:
        with start_daemon(build=arguments.build, config=config, state=state) as daemon:
            try:
                result = time_vkinfer(daemon, row, tune, arguments)
            except CommandError as error:
                result = {"failure": str(error)}
        yield row, result


def run_peer(
    engine: str, rows: list[Row], arguments: argparse.Namespace
) -> Iterator[tuple[Row, Result]]:
    if missing := PEERS[engine].missing_modules():
        print(f"{engine} is left out: {', '.join(missing)} not installed", flush=True)
        return
    if engine == "torch-tf32":
        rows = [row for row in rows if row.precision == "fp32"]
    if engine in VULKAN_PEERS:
        rows = list(dict.fromkeys(rows + [replace(row, precision="fp32") for row in rows]))
    # A few more than the cores, rather than a second wave for the last one or two.
    size = arguments.jobs + arguments.jobs // 4
    for first in range(0, len(rows), size):
        wave = rows[first : first + size]
        yield from time_peer(engine, wave, arguments.store, arguments.seconds, arguments.limit)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=["all"],
        metavar="MODELS[:BATCH[:PRECISION]]",
        help="MODELS is a model, cnn, transformers, mixed, families or all: resnet50:32:fp32, vit",
    )
    parser.add_argument(
        "--engines", nargs="+", choices=[*OURS, *PEERS], default=["untuned", "tuned", *PEERS]
    )
    parser.add_argument("--seconds", type=float, default=0.5, help="of timed runs for each figure")
    parser.add_argument("--limit", type=float, default=300, help="seconds to compile or to tune")
    parser.add_argument("--effort", choices=["wide", "heavy"], default="wide")
    parser.add_argument("--build", type=Path, default=BUILD, help="holds vkinferd and vkinfer")
    parser.add_argument("--state", type=Path, help="keep the tuned daemon's state in this folder")
    parser.add_argument("--output", type=Path, help="a JSON file, rewritten after each result")
    parser.add_argument("--chart", type=Path, help="a .png or .svg file")
    add_store_options(parser)
    add_ceiling_options(parser)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    rows = select_rows(arguments.rows)
    export_missing(arguments.store, [row.model for row in rows], arguments.jobs)
    ceilings = ceilings_of(arguments)
    results: Results = {
        str(row): {"floor": floor(StoredModel(arguments.store, row.model), row, ceilings)}
        for row in rows
    }

    failed = False
    for engine in arguments.engines:
        for row, result in (run_ours if engine in OURS else run_peer)(engine, rows, arguments):
            outcome = result.get("failure") or f"{result['ms']:.3f} ms, error {result['error']:.1e}"
            print(f"{engine} on {row}: {outcome}", flush=True)
            results.setdefault(str(row), {})[engine] = result
            failed |= engine in OURS and "failure" in result
            if arguments.output:
                arguments.output.write_text(json.dumps(results, indent=1) + "\n")

    print(f"\n{format_report(results)}")
    if arguments.chart:
        draw_chart(results, arguments.chart)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
