"""Prints the table and draws the chart of benchmark results. Later files override earlier ones."""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from tests.bench.peers import VULKAN_PEERS
from tests.bench.rows import TARGETS, Row, parse_row

# By row, then by engine.
Results = dict[str, dict[str, dict[str, Any]]]

OURS = ("untuned", "tuned", "no-matrix")


def merge(paths: list[Path]) -> Results:
    results: Results = {}
    for path in paths:
        for row, engines in json.loads(path.read_text()).items():
            results.setdefault(row, {}).update(engines)
    return results


def time_of(results: Results, row: Row, engine: str) -> float:
    """NaN when there is none."""
    return results.get(str(row), {}).get(engine, {}).get("ms", math.nan)


def best_time(results: Results, row: Row, engine: str) -> float:
    """Where half precision is allowed, a Vulkan peer gets the better of its two times."""
    times = [time_of(results, replace(row, precision=p), engine) for p in (row.precision, "fp32")]
    return least(times)


def least(times: list[float]) -> float:
    return min((time for time in times if not math.isnan(time)), default=math.nan)


def measured_rows(results: Results) -> list[Row]:
    return [parse_row(row) for row, engines in results.items() if "floor" in engines]


def memory_ratio(results: Results, row: Row) -> float:
    """Activation memory over the largest set alive at once, in the worst of our plans."""
    plans = [results[str(row)].get(engine, {}) for engine in OURS]
    ratios = [
        p["activation_bytes"] / p["peak_live_bytes"] for p in plans if p.get("peak_live_bytes")
    ]
    return max(ratios, default=math.nan)


def figures_of(results: Results, row: Row) -> dict[str, float]:
    times = {engine: time_of(results, row, engine) for engine in ("floor", *OURS, "torch")}
    peers = {peer: best_time(results, row, peer) for peer in VULKAN_PEERS}
    ratios = {
        "untuned / tuned": times["untuned"] / times["tuned"],
        "tuned / torch": times["tuned"] / times["torch"],
        "target": TARGETS.get(row, math.nan),
        "best Vulkan peer / tuned": least(list(peers.values())) / times["tuned"],
        "activations / alive": memory_ratio(results, row),
    }
    return times | peers | ratios


def format_figure(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def format_table(results: Results) -> str:
    """Markdown, without the empty columns."""
    figures = {row: figures_of(results, row) for row in measured_rows(results)}
    columns = [["model:batch:precision", *map(str, figures)]]
    for name in next(iter(figures.values()), {}):
        cells = [format_figure(of_row[name]) for of_row in figures.values()]
        if any(cells):
            columns.append([name, *cells])

    widths = [max(map(len, column)) for column in columns]
    lines = [
        "| "
        + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        + " |"
        for line in zip(*columns, strict=True)
    ]
    lines.insert(1, "| " + " | ".join("-" * width for width in widths) + " |")
    return "\n".join(lines)


def format_report(results: Results) -> str:
    entries = [(row, name, result) for row in results for name, result in results[row].items()]
    engines = sorted({result["engine"] for _, _, result in entries if "engine" in result})
    failures = [f"{name} on {row}: {r['failure']}" for row, name, r in entries if "failure" in r]
    heading = "Median milliseconds from host input to host output, then ratios."
    return "\n".join([heading, "", format_table(results), "", *engines, *failures])


def draw_chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in measured_rows(results) if not math.isnan(time_of(results, row, "tuned"))]
    if not rows:
        raise SystemExit("the chart needs the times of the engine 'tuned'")
    series = {
        "vkinfer (Vulkan)": ("#d1495b", [time_of(results, row, "tuned") for row in rows]),
        "compiled PyTorch (CUDA)": ("#30638e", [time_of(results, row, "torch") for row in rows]),
        "ONNX Runtime WebGPU (Vulkan)": (
            "#8d99ae",
            [best_time(results, r, "webgpu") for r in rows],
        ),
        "ncnn (Vulkan)": ("#c9ced6", [best_time(results, row, "ncnn") for row in rows]),
    }
    series = {name: bars for name, bars in series.items() if not math.isnan(least(bars[1]))}
    # Each row is scaled to its slowest engine, so that bars start at zero and stay comparable.
    slowest = [-least([-times[i] for _, times in series.values()]) for i in range(len(rows))]

    figure = Figure(figsize=(8, 0.8 + 0.17 * (len(series) + 1) * len(rows)), layout="constrained")
    axes = figure.subplots()
    step = 1 / (len(series) + 1)
    for index, (name, (colour, times)) in enumerate(series.items()):
        places = [i + (index - (len(series) - 1) / 2) * step for i in range(len(rows))]
        lengths = [time / scale for time, scale in zip(times, slowest, strict=True)]
        bars = axes.barh(places, lengths, step, color=colour, label=name)
        axes.bar_label(bars, [f"{format_figure(time)} ms" for time in times], padding=3, size=8)
    axes.set_yticks(range(len(rows)), [f"{r.model}\nbatch {r.batch}, {r.precision}" for r in rows])
    axes.set(xticks=[], xlim=(0, 1.12), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(
        f"Time per job on {results[str(rows[0])]['tuned']['device']}; shorter is better"
    )
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, help="write the merged results")
    parser.add_argument("--chart", type=Path, help="a .png or .svg file")
    arguments = parser.parse_args()

    results = merge(arguments.results)
    print(format_report(results))
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    if arguments.chart:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
