"""Times ResNet-50 as ONNX Runtime's static quantiser writes it, against the original in fp16.

One rounding that falls the other way changes all later ones. So a result may be as far from ONNX
Runtime's as quantising has moved that, and half as much again.
"""

import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import onnx
from onnxruntime.quantization import QuantFormat

from tests.bench.overheads import stored
from tests.bench.parts import Figure, Part, make_parser, require_close, run_parts
from tests.models.applications.tools import static
from tests.models.store import add_store_options, relative_l2
from tests.support.daemon import start_daemon
from tests.support.jobs import reference_session


def time_form(form: QuantFormat, arguments: Namespace) -> Iterator[Figure]:
    model = stored(arguments, "resnet50")
    path = model.file(f"{form.name}.onnx")
    if not path.exists():
        static(form, model.onnx, path, [model.inputs(2)])
    (expected,) = reference_session(onnx.load(path)).run(None, model.inputs(1))
    bound = relative_l2(expected, *model.expected(1).values())

    with start_daemon(build=arguments.build) as daemon:
        for batch in arguments.batches:
            options = [*daemon.input_options(model.inputs(batch)), "--precision", "fp16"]
            times = {}
            for name, file in ("the original", model.onnx), ("quantised", path):
                if arguments.tune:
                    daemon.json("tune", file, *options)
                require_close(relative_l2(daemon.run(file, *options)[0][:1], expected), 1.5 * bound)
                daemon.wait_for_background(60)
                timing = daemon.json("bench", file, *options, "--seconds", arguments.seconds)
                times[name] = timing["p50_ms"]
                yield Figure(f"batch {batch}, {name}", times[name], "ms")
            yield Figure("  the ratio", times["quantised"] / times["the original"], target="1")


PARTS: dict[str, Part] = {form.name: partial(time_form, form) for form in QuantFormat}


def main() -> int:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--seconds", type=float, default=1, help="of timed runs for each figure")
    parser.add_argument("--tune", action="store_true", help="tune each plan first")
    add_store_options(parser)
    return run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
