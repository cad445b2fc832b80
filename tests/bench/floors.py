"""An estimate of the least time that a row could take."""

import argparse
from dataclasses import asdict, dataclass

from tests.bench.rows import Row
from tests.models.store import StoredModel


@dataclass(frozen=True)
class Ceilings:
    """The defaults are for an NVIDIA H100 under Vulkan."""

    fp16_tflops: float = 633
    fp32_tflops: float = 67
    memory_gb_per_s: float = 3000
    host_gb_per_s: float = 50
    dispatch_us: float = 2.15
    round_trip_us: float = 35


def add_ceiling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the device's ceilings, for the floors", Ceilings.__doc__)
    for name, default in asdict(Ceilings()).items():
        group.add_argument(
            f"--{name.replace('_', '-')}", type=float, default=default, metavar=str(default)
        )


def ceilings_of(arguments: argparse.Namespace) -> Ceilings:
    return Ceilings(**{name: getattr(arguments, name) for name in asdict(Ceilings())})


def floor(model: StoredModel, row: Row, ceilings: Ceilings) -> dict[str, float | str]:
    """The largest of three bounds, plus the transfers and one round trip.

    Only convolutions, products and attentions count; the rest is taken to fuse into them. Memory
    traffic is their weights, read once, and their results, written once.
    """
    work = model.work()
    half = row.precision == "fp16"
    tflops = ceilings.fp16_tflops if half else ceilings.fp32_tflops
    traffic = (work["weights"] + row.batch * work["activations"]) * (2 if half else 4)
    bounds = {
        "arithmetic": row.batch * work["flops"] / tflops / 1e9,
        "memory": traffic / ceilings.memory_gb_per_s / 1e6,
        "dispatches": work["chain"] * ceilings.dispatch_us / 1e3,
    }
    sample = [*model.inputs(1).values(), *model.expected(1).values()]
    transfers = row.batch * sum(array.nbytes for array in sample) / ceilings.host_gb_per_s / 1e6
    return {
        "ms": max(bounds.values()) + transfers + ceilings.round_trip_us / 1e3,
        "bound": max(bounds, key=bounds.__getitem__),
        "transfers_ms": transfers,
    }
