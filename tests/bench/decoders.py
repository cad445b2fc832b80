"""Times decoders with seeded weights: generating, and in a plain loop of runs.

Times are taken in a Python client. The tokens are checked against ONNX Runtime's logits.
"""

import multiprocessing
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from tests.bench.overheads import stored
from tests.bench.parts import Figure, import_package, make_parser, require_close, run_parts
from tests.bench.sharing import URGENT, Group, run_crowd
from tests.generation.decoders import Decoder, Sizes
from tests.generation.reference import Reference, empty_caches, step_inputs
from tests.models.store import add_store_options
from tests.soak.run import resident_mib
from tests.support.daemon import start_daemon

SIZES = {
    "0.5b": Sizes(24, 896, 14, 2, 64, 4864, 151936, 8192),  # Qwen2.5-0.5B
    "1b": Sizes(16, 2048, 32, 8, 64, 8192, 128256, 8192),  # Llama-3.2-1B
    "small": Sizes(12, 192, 6, 2, 32, 512, 8000),
}
MODELS = {
    "0.5b-fp16": ("grouped", "0.5b", 16),
    "0.5b-4-bits": ("grouped", "0.5b", 4),
    "1b-fp16": ("grouped", "1b", 16),
    "1b-4-bits": ("grouped", "1b", 4),
    "loop": ("concatenated", "0.5b", 16),
    "lengths": ("concatenated", "small", 32),
}
GENERATING = [name for name, (form, _, _) in MODELS.items() if form == "grouped"]
PAST, LONG_PAST, PROMPT, NEW, CLIENTS, LENGTHS = 256, 4096, 512, 96, 16, 1000
CHECKED, ROUNDS = 3, 4
# A GPU that has idled during the check takes half a second to raise its clocks.
WARM_UP_SECONDS = 1
# By how much a chosen token's logit may miss the largest, in standard deviations of the logits.
LOGIT_BOUND = 0.03
# Milliseconds so far, by the engine, the model and what was timed.
TIMES: dict[tuple[str, str, str], float] = {}


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(8000, size=count).tolist()


def make(store, name):
    form, sizes, bits = MODELS[name]
    folder = store / f"decoder-{name}"
    if not list(folder.glob("*config.json")):
        Decoder(form, SIZES[sizes], bits).save(folder)
    return folder


def check_tokens(folder, prompt, found):
    steps = Reference(folder / "model.onnx", 64).logits(prompt)
    for before, token in pairwise([None, *found[:CHECKED]]):
        logits = steps.send(before)
        require_close((logits.max() - logits[token]) / logits.std(), LOGIT_BOUND)


def arrivals(model, prompt, count=NEW):
    """The start, and when each token came."""
    start = time.perf_counter()
    return [start, *(time.perf_counter() for _ in model.generate(prompt, max_new=count))]


def token_ms(arguments, daemon, model, past):
    arrivals(model, tokens(past))
    daemon.wait_for_background(arguments.limit)
    end = time.perf_counter() + WARM_UP_SECONDS
    while arrivals(model, tokens(past), 8)[-1] < end:
        pass
    return 1e3 * float(np.median(np.diff(arrivals(model, tokens(past))[1:])))


def be_client(arguments, folder, socket, index, start, results):
    """Each has a process, since threads would take turns at Python's lock for every token."""
    model = import_package(arguments.build).LanguageModel(folder, socket=socket)
    for turn in range(ROUNDS):
        start.wait()
        results.put(arrivals(model, tokens(PAST, 100 * turn + index), 3 * NEW))


def rate_together(arguments, folder, daemon):
    """Tokens a second, while all the clients are generating."""
    context = multiprocessing.get_context("spawn")
    start, results, rates = context.Barrier(CLIENTS + 1), context.Queue(), []
    for index in range(CLIENTS):
        operands = arguments, folder, daemon.socket, index, start, results
        context.Process(target=be_client, args=operands, daemon=True).start()
    for _ in range(ROUNDS):
        daemon.wait_for_background(arguments.limit)
        start.wait(arguments.limit)
        times = [results.get(timeout=arguments.limit) for _ in range(CLIENTS)]
        first, last = max(each[1] for each in times), min(each[-1] for each in times)
        rates.append(
            sum(first < moment <= last for each in times for moment in each) / (last - first)
        )
    return max(rates)


def urgent_ms(arguments, daemon, model):
    """The 99th percentile of a camera's jobs, while the model generates."""
    camera = Group(stored(arguments, "mobilenet_v2"), priority=URGENT, jobs_per_s=100)
    run_crowd(arguments, daemon, 0.1, camera)
    with ThreadPoolExecutor(1) as thread:
        crowd = thread.submit(run_crowd, arguments, daemon, 3, camera)
        while not crowd.done():
            arrivals(model, tokens(PAST))
    return float(np.percentile(crowd.result()[0].latency, 99))


def compared(name: str, kind: str, ms: float) -> Iterator[Figure]:
    """With those peers whose parts have run."""
    TIMES["vkinfer", name, kind] = ms
    rivals = [("PyTorch", name, "0.9"), ("llama.cpp", name, "0.5")]
    if name.endswith("4-bits") and kind == "token":
        rivals.append(("vkinfer", name.replace("4-bits", "fp16"), "0.8 for 1b"))
    for engine, model, target in rivals:
        if (engine, model, kind) in TIMES:
            yield Figure(f"  over {engine}'s {model}", ms / TIMES[engine, model, kind], "", target)


def time_generation(name: str, arguments: Namespace) -> Iterator[Figure]:
    folder, vkinfer = make(arguments.store, name), import_package(arguments.build)
    options = ("--tune", "wide") if arguments.tune else ()
    with start_daemon(*options, build=arguments.build, config="[gpu]\nselftest = no\n") as daemon:
        model = vkinfer.LanguageModel(folder, socket=daemon.socket)
        arrivals(model, tokens(PROMPT, 8))
        daemon.wait_for_background(arguments.limit)
        check_tokens(folder, tokens(8), list(model.generate(tokens(8), max_new=CHECKED)))
        ms = token_ms(arguments, daemon, model, PAST)
        status = daemon.json("status")
        yield Figure(f"a token after {PAST}", ms, "ms")
        yield from compared(name, "token", ms)
        yield Figure("  of that on the GPU", status["jobs"]["last_gpu_ns"] / 1e6, "ms")
        weights = (folder / "model.onnx.data").stat().st_size
        memory = status["memory"]
        yield Figure("  device memory over the weights", memory["budget_used_bytes"] / weights)
        yield Figure("  with the daemon's pools on the host", memory["allocated_bytes"] / weights)
        prompts = [np.diff(arrivals(model, tokens(PROMPT, seed), 1))[0] for seed in range(1, 8)]
        yield Figure(f"a prompt of {PROMPT}", 1e3 * statistics.median(prompts), "ms")
        yield from compared(name, "prompt", 1e3 * statistics.median(prompts))
        late = token_ms(arguments, daemon, model, LONG_PAST) / ms
        yield Figure(f"a token after {LONG_PAST}, over that after {PAST}", late, target="1.3")
        rate = rate_together(arguments, folder, daemon)
        yield Figure(f"the rate of {CLIENTS} clients over one's", rate * ms / 1e3, target="8")
        if arguments.urgent:
            urgent = urgent_ms(arguments, daemon, model)
            yield Figure("urgent MobileNetV2 beside it, 99th percentile", urgent, "ms", "1.5")


def time_loop(arguments: Namespace) -> Iterator[Figure]:
    folder, vkinfer = make(arguments.store, "loop"), import_package(arguments.build)
    with start_daemon(build=arguments.build) as daemon:
        session = vkinfer.InferenceSession(folder / "model.onnx", socket=daemon.socket)
        names = {port.name for port in session.get_inputs()}
        caches, new, past, times, found = empty_caches(session, 0), tokens(PAST), 0, [], []
        for _ in range(NEW):
            start = time.perf_counter()
            logits, *presents = session.run(None, caches | step_inputs(names, new, past))
            past, new = past + len(new), [int(logits[0, -1].astype(np.float32).argmax())]
            caches = dict(zip(caches, presents, strict=True))
            times.append(time.perf_counter() - start)
            found += new
    check_tokens(folder, tokens(PAST), found)
    yield Figure(
        "a token, its cache growing by Concat: the median",
        1e3 * statistics.median(times),
        "ms",
        "10",
    )
    yield Figure("  the mean, after the first 16", 1e3 * statistics.mean(times[16:]), "ms")


def measure_lengths(arguments: Namespace) -> Iterator[Figure]:
    folder, vkinfer = make(arguments.store, "lengths"), import_package(arguments.build)
    with start_daemon(build=arguments.build) as daemon:
        session = vkinfer.InferenceSession(folder / "model.onnx", socket=daemon.socket)
        names = {port.name for port in session.get_inputs()}

        def use(lengths):
            """The host's memory and the device's."""
            for past in lengths:
                caches = {
                    name: np.zeros((1, 2, past, 32), np.float32)
                    for name in empty_caches(session, 0)
                }
                session.run(None, caches | step_inputs(names, [1], past))
            daemon.wait_for_background(120)
            device = daemon.json("status")["memory"]["allocated_bytes"]
            return (
                np.array([resident_mib(Path(f"/proc/{daemon.process.pid}")) * 2**20, device]) / 1e6
            )

        alone = use([LENGTHS] * 3)
        host, device = use(range(1, LENGTHS + 1)) - alone
    yield Figure(
        f"host memory after {LENGTHS} lengths, beyond the longest's", host, "MB", "50 with the next"
    )
    yield Figure("  device memory", device, "MB")


def time_torch(arguments: Namespace) -> Iterator[Figure]:
    from tests.bench import torch_decoder

    for name in chosen_models(arguments):
        if name.endswith("fp16"):
            ms = TIMES["PyTorch", name, "token"] = torch_decoder.token_ms(
                SIZES[MODELS[name][1]], PAST
            )
            yield Figure(f"{name}: a token after {PAST}", ms, "ms")


def time_llama_cpp(arguments: Namespace) -> Iterator[Figure]:
    from tests.bench import llama_cpp

    for name in chosen_models(arguments):
        _, sizes, bits = MODELS[name]
        path = arguments.store / f"decoder-{name}.gguf"
        if not path.exists():
            llama_cpp.write_model(path.with_suffix(".part"), SIZES[sizes], bits)
            path.with_suffix(".part").rename(path)
        ms = TIMES["llama.cpp", name, "token"] = llama_cpp.token_ms(
            arguments.llama_bench, path, PAST, NEW
        )
        yield Figure(f"{name}: a token after {PAST}", ms, "ms")
        ms = TIMES["llama.cpp", name, "prompt"] = llama_cpp.prompt_ms(
            arguments.llama_bench, path, PROMPT
        )
        yield Figure(f"  a prompt of {PROMPT}", ms, "ms")


def chosen_models(arguments: Namespace) -> list[str]:
    return [name for name in GENERATING if name in arguments.parts] or GENERATING


PARTS = {"torch": time_torch, "llama.cpp": time_llama_cpp}
PARTS |= {name: partial(time_generation, name) for name in GENERATING}
PARTS |= {"loop": time_loop, "lengths": measure_lengths}


def main() -> int:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--llama-bench", default="llama-bench", help="llama.cpp's program")
    parser.add_argument("--tune", action="store_true", help="let the daemon tune first")
    parser.add_argument("--urgent", action="store_true", help="also time a camera beside each")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one wait")
    add_store_options(parser)
    arguments = parser.parse_args()
    with multiprocessing.Pool(arguments.jobs) as pool:
        pool.map(
            partial(make, arguments.store),
            [name for name in arguments.parts or MODELS if name in MODELS],
            1,
        )
    return run_parts(PARTS, arguments)


if __name__ == "__main__":
    sys.exit(main())
