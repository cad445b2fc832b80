"""Small seeded decoders against ONNX Runtime."""

import json
import shutil

import numpy as np
import pytest

from tests.conftest import watched_daemon
from tests.generation.decoders import FORMS, Decoder, Sizes
from tests.generation.reference import Reference
from tests.support.daemon import CommandError, wait_for

SIZES = Sizes()
PROMPT = [5, 17, 3, 99, 42]


def some_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(SIZES.vocabulary, size=count).tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {form: Decoder(form, SIZES).save(tmp_path_factory.mktemp(form)) for form in FORMS}


@pytest.fixture(scope="module")
def references(folders):
    return {
        form: Reference(folder / "model.onnx", SIZES.head_size) for form, folder in folders.items()
    }


@pytest.fixture
def model(vkinfer, folders):
    return vkinfer.LanguageModel(folders["grouped"])


@pytest.fixture
def reference(references):
    return references["grouped"]


def builds(daemon):
    return daemon.json("status")["plans"]["builds"]


@pytest.mark.parametrize(
    "form", [FORMS[0], *(pytest.param(form, marks=pytest.mark.full) for form in FORMS[1:])]
)
def test_a_conversation(vkinfer, daemon, folders, references, form):
    model, before, tokens = vkinfer.LanguageModel(folders[form]), builds(daemon), []
    for turn, length in enumerate((5, 21, 1)):
        known = len(tokens)
        tokens += some_tokens(length, turn)
        generation = model.generate(tokens, max_new=8)
        new = list(generation)
        assert new == references[form].greedy(tokens, 8)
        assert generation.report["reused"] == max(known - 1, 0)
        assert generation.report["finish"] == "max_new"
        tokens += new
    assert form == "unpadded" or builds(daemon) - before == 2


class ScaledByLength(Decoder):
    def prepare(self):
        length = self.op("Cast", self.size_of("past_key_values.0.key", 2), to=self.type)
        mask, cosines, sines = super().prepare()
        return [mask, self.op("Mul", cosines, self.op("Cos", length)), sines]


@pytest.mark.full
def test_a_length_that_becomes_data_gets_its_own_plan(vkinfer, daemon, tmp_path):
    folder, before = ScaledByLength("merged", SIZES).save(tmp_path), builds(daemon)
    expected = Reference(folder / "model.onnx").greedy(PROMPT, 8)
    assert list(vkinfer.LanguageModel(folder).generate(PROMPT, max_new=8)) == expected
    assert builds(daemon) - before == 8


@pytest.mark.full
@pytest.mark.parametrize("form", ["grouped", "concatenated", "merged"])
def test_a_long_prompt_whose_cache_then_grows(vkinfer, folders, references, form):
    prompt = some_tokens(1020)
    new = vkinfer.LanguageModel(folders[form]).generate(prompt, max_new=10)
    assert list(new) == references[form].greedy(prompt, 10)


@pytest.mark.parametrize(
    "form", ["grouped", "merged", pytest.param("concatenated", marks=pytest.mark.full)]
)
def test_generations_share_steps_as_they_come_and_go(vkinfer, folders, references, form):
    model = vkinfer.LanguageModel(folders[form])
    work = [(some_tokens(3 + 4 * seed, seed), count) for seed, count in enumerate((90, 30, 60, 45))]
    generations = [model.generate(prompt, max_new=count) for prompt, count in work]
    results = [list(generation) for generation in generations]
    assert results == [references[form].greedy(*each) for each in work]
    assert max(generation.report["largest_batch"] for generation in generations) > 2

    # Its cache has left the shared one with it.
    prompt = [*work[1][0], *results[1], 7]
    follower = model.generate(prompt, max_new=5)
    assert list(follower) == references[form].greedy(prompt, 5)
    assert follower.report["reused"] == len(prompt) - 2


def test_an_unrelated_prompt_takes_the_oldest_cache(daemon, model, reference):
    for first in range(9):
        prompt = [first, *some_tokens(12 - first, first)]
        recordings = daemon.json("status")["pools"]["recordings"]
        generation = model.generate(prompt, max_new=3)
        assert list(generation) == reference.greedy(prompt, 3)
        assert generation.report["reused"] == 0
    assert daemon.json("status")["pools"]["recordings"] == recordings


def test_stop_tokens_and_the_penalty(model, reference):
    expected = reference.greedy(PROMPT, 30, penalty=1.5)
    assert expected != reference.greedy(PROMPT, 30)
    generation = model.generate(PROMPT, repetition_penalty=1.5, stop_tokens=[expected[-1]])
    assert list(generation) == expected[: expected.index(expected[-1]) + 1]
    assert generation.report["finish"] == "stop_token"


@pytest.mark.parametrize("others", [2, 3, pytest.param(63, marks=pytest.mark.full)])
def test_the_last_of_several_stop_tokens(model, reference, others):
    expected = reference.greedy(PROMPT, 4)
    unseen = [token for token in range(SIZES.vocabulary) if token not in expected][:others]
    generation = model.generate(PROMPT, max_new=9, stop_tokens=[*unseen, expected[-1]])
    assert list(generation) == expected[: expected.index(expected[-1]) + 1]
    assert generation.report["finish"] == "stop_token"


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(6, 1), (20, 0.5), pytest.param(0, 0.3, marks=pytest.mark.full)]
)
def test_draws_follow_the_distribution(model, reference, top_k, top_p):
    temperature, draws = 0.6, 300
    logits = next(reference.logits(PROMPT))
    order = np.argsort(-logits)[: top_k or None]
    shares = np.exp(logits[order] / temperature)
    shares = shares[np.cumsum(shares) - shares < top_p * shares.sum()]
    expected = np.zeros(SIZES.vocabulary)
    expected[order[: len(shares)]] = shares / shares.sum() * draws

    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    tokens = [
        token
        for seed in range(draws)
        for token in model.generate(PROMPT, max_new=1, seed=seed, **options)
    ]
    counts = np.bincount(tokens, minlength=SIZES.vocabulary)
    assert np.array_equal(counts > 0, expected > 0)
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))

    def sequence(seed):
        return list(model.generate(PROMPT, max_new=30, seed=seed, **options))

    assert sequence(1) == sequence(1) != sequence(2)
    assert sequence(None) != sequence(None)


def test_bad_requests_disturb_nobody(vkinfer, model, reference):
    bystander = model.generate(PROMPT, max_new=40)
    for tokens, options, words in [
        ([], {}, "no token"),
        ([1, SIZES.vocabulary], {}, "200 is past the model's vocabulary of 200"),
        ([1] * (SIZES.context + 1), {}, "4097 tokens, past the model's context of 4096"),
        (PROMPT, {"temperature": -1}, "temperature"),
        (PROMPT, {"top_p": 1.5}, "top_p"),
        (PROMPT, {"features": [1.0]}, "no encoder"),
        (PROMPT, {"deadline_ms": 5}, "deadline"),
    ]:
        with pytest.raises(vkinfer.Error, match=words):
            list(model.generate(tokens, **options))

    cancelled = model.generate(PROMPT)
    next(cancelled)
    cancelled.cancel()
    with pytest.raises(vkinfer.Error, match="cancelled"):
        list(cancelled)
    assert list(bystander) == reference.greedy(PROMPT, 40)


def test_a_client_that_does_not_read_is_paused(daemon, model, reference):
    def rests():
        first, second = (daemon.json("status")["jobs"] for _ in range(2))
        return first == second and not first["active"]

    start = daemon.json("status")["jobs"]["completed"]
    generation = model.generate(PROMPT, max_new=2000)
    wait_for(lambda: daemon.json("status")["jobs"]["completed"] > start + 100 and rests())
    assert daemon.json("status")["jobs"]["completed"] < start + 2000
    tokens = list(generation)
    assert len(tokens) == 2000
    assert reference.greedy(PROMPT + tokens[:-5], 5) == tokens[-5:]


@pytest.mark.full
def test_the_context_ends_it(vkinfer, folders, reference, tmp_path):
    folder = shutil.copytree(folders["grouped"], tmp_path / "short")
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"]["context_length"] = 20
    (folder / "genai_config.json").write_text(
        "\ufeff" + json.dumps(config, indent=1), newline="\r\n"
    )
    generation = vkinfer.LanguageModel(folder).generate(some_tokens(18))
    assert list(generation) == reference.greedy(some_tokens(18), 3)
    assert generation.report["finish"] == "context_full"

    (folder / "genai_config.json").write_text("{")
    with pytest.raises(vkinfer.Error, match=r"genai_config\.json: line 1"):
        vkinfer.LanguageModel(folder)
    (folder / "genai_config.json").unlink()
    with pytest.raises(vkinfer.Error, match="came without its config"):
        next(vkinfer.LanguageModel(folder).generate(PROMPT))


def test_a_cache_that_does_not_fit(vkinfer, daemon_config, tmp_path):
    sizes = Sizes(layers=1, heads=32, groups=32, head_size=32, context=1 << 16)
    folder = Decoder("grouped", sizes).save(tmp_path)
    with watched_daemon(
        daemon_config + "[access]\nlimit_owner = yes\nuser_device_bytes = 28M\n"
    ) as limited:
        model = vkinfer.LanguageModel(folder, socket=limited.socket)
        with pytest.raises(vkinfer.Error, match=r"a cache for 4096 tokens.*user_device_bytes"):
            next(model.generate(some_tokens(3000)))
        # There is room for two caches, and not for a third that they would share.
        generations = [model.generate([token], max_new=12) for token in (1, 2)]
        reference = Reference(folder / "model.onnx", sizes.head_size)
        assert list(map(list, generations)) == [reference.greedy([token], 12) for token in (1, 2)]


def test_the_command_with_a_stored_folder(daemon, folders, reference, tmp_path):
    expected = reference.greedy(PROMPT, 6)
    folder = shutil.copytree(folders["grouped"], tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[-1]]}))
    expected = expected[: expected.index(expected[-1]) + 1]
    prompt = ",".join(map(str, PROMPT))
    assert (
        daemon.cli("generate", folder, "--tokens", prompt).stdout
        == ",".join(map(str, expected)) + "\n"
    )

    daemon.json("add", "talker", folder)
    shutil.rmtree(folder)
    result = daemon.json("generate", "talker", "--tokens", prompt, "--max-new", 20)
    assert result["tokens"] == expected
    assert min(result["prefill_ms"], result["ms_per_token"]) > 0
    with pytest.raises(CommandError, match="'x' is not the number of a token"):
        daemon.json("generate", "talker", "--tokens", "1,x")
