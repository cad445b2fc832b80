"""Prints the table and draws the chart of benchmark results. Later files override earlier ones."""

import argparse
import json
import math
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from tests.bench.peers import VULKAN_PEERS
from tests.bench.rows import TARGETS, Row, parse_row

# By row, then by engine.
Results = dict[str, dict[str, dict[str, Any]]]

OURS = ("untuned", "tuned", "no-matrix", "no-matrix-tuned")
SUMMARISED = ("tuned / torch", "tuned / torch-tf32", "untuned / tuned")
WORST = 5
CHART_COLUMNS = 4
CHARTED = {
    "tuned": ("vkinfer (Vulkan)", "#d1495b"),
    "torch": ("compiled PyTorch (CUDA)", "#30638e"),
    "webgpu": ("ONNX Runtime WebGPU (Vulkan)", "#8d99ae"),
    "ncnn": ("ncnn (Vulkan)", "#c9ced6"),
}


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
    engines = "floor", *OURS, "torch", "torch-tf32"
    times = {engine: time_of(results, row, engine) for engine in engines}
    peers = {peer: best_time(results, row, peer) for peer in VULKAN_PEERS}
    ratios = {
        "untuned / tuned": times["untuned"] / times["tuned"],
        "tuned / torch": times["tuned"] / times["torch"],
        "tuned / torch-tf32": times["tuned"] / times["torch-tf32"],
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


def summarise(results: Results, name: str) -> list[str]:
    """A ratio's geometric mean and its worst rows, if there are several."""
    ratios = {str(row): figures_of(results, row)[name] for row in measured_rows(results)}
    known = [(ratio, row) for row, ratio in ratios.items() if not math.isnan(ratio)]
    if len(known) < 2:
        return []
    mean = statistics.geometric_mean(ratio for ratio, _ in known)
    worst = ", ".join(f"{row} {ratio:.2f}" for ratio, row in sorted(known, reverse=True)[:WORST])
    return [f"{name}: geometric mean {mean:.2f}; the worst are {worst}"]


def format_report(results: Results) -> str:
    entries = [(row, name, result) for row in results for name, result in results[row].items()]
    engines = sorted({result["engine"] for _, _, result in entries if "engine" in result})
    failures = [f"{name} on {row}: {r['failure']}" for row, name, r in entries if "failure" in r]
    heading = "Median milliseconds from host input to host output, then ratios."
    means = [line for name in SUMMARISED for line in summarise(results, name)]
    return "\n".join([heading, "", format_table(results), "", *means, *engines, *failures])


def draw_chart(results: Results, path: Path) -> None:
    """A panel for each tuned fp16 row, scaled to its slowest engine."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    rows = [row for row in measured_rows(results) if row.precision == "fp16"]
    rows = [row for row in rows if not math.isnan(time_of(results, row, "tuned"))]
    if not rows:
        raise SystemExit("the chart needs the fp16 times of the engine 'tuned'")
    charted = {
        name: style for name, style in CHARTED.items() if any(name in r for r in results.values())
    }
    lines = math.ceil(len(rows) / CHART_COLUMNS)
    figure = Figure(figsize=(10, 0.7 + (0.35 + 0.15 * len(charted)) * lines), layout="constrained")
    for index, row in enumerate(rows, 1):
        times = [
            best_time(results, row, name) if name in VULKAN_PEERS else time_of(results, row, name)
            for name in charted
        ]
        axes = figure.add_subplot(lines, CHART_COLUMNS, index)
        bars = axes.barh(range(len(times)), times, 0.9, color=[c for _, c in charted.values()])
        axes.bar_label(bars, list(map(format_figure, times)), padding=3, size=8)
        axes.set_title(f"{row.model}, batch {row.batch}", loc="left", size=9)
        slowest = -least([-time for time in times])
        axes.set(xticks=[], yticks=[], xlim=(0, 1.2 * slowest), ylim=(len(times) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)

    device = results[str(rows[0])]["tuned"]["device"]
    figure.supxlabel(f"Milliseconds per job in fp16 on {device}; shorter is better", size=10)
    handles = [Patch(color=colour, label=label) for label, colour in charted.values()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=110)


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
