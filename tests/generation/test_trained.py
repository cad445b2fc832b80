"""Exported models against ONNX Runtime."""

import io
import wave

import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.generation import exports
from tests.generation.exports import SMOLLM
from tests.generation.reference import Reference, empty_caches, open_session, step_inputs
from tests.generation.test_text import serving
from tests.models.store import BOUNDS, relative_l2
from tests.support.speech import RATE, speak

pytestmark = pytest.mark.full

PROMPTS = ["The history of the printing press begins", "def fibonacci(n):"]
HEAD_SIZE = 64
FEATURES = """
import sys, numpy, transformers
extract = transformers.WhisperFeatureExtractor()
numpy.save(sys.argv[2], extract(numpy.load(sys.argv[1]), sampling_rate=16000).input_features)
"""
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 300,
    "initializer_range": 0.3,
    "eos_token_id": None,
    "pad_token_id": 0,
}


def tokenize(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def check_alone_and_together(vkinfer, folder, prompts, count):
    reference = Reference(folder / "model.onnx", HEAD_SIZE)
    expected = [reference.greedy(prompt, count) for prompt in prompts]
    model = vkinfer.LanguageModel(folder)
    assert list(model.generate(prompts[0], max_new=count, stop_tokens=[])) == expected[0]
    together = [model.generate(prompt, max_new=count, stop_tokens=[]) for prompt in prompts]
    assert list(map(list, together)) == expected
    return together[0].report["largest_batch"]


@pytest.mark.parametrize("form", ["optimum", "builder"])
def test_smollm(vkinfer, form):
    folder = exports.by_optimum(SMOLLM) if form == "optimum" else exports.by_builder(SMOLLM, "fp32")
    assert (
        check_alone_and_together(vkinfer, folder, [tokenize(folder, text) for text in PROMPTS], 100)
        == 2
    )


@pytest.mark.parametrize(
    ("built", "precision"), [("fp16", "model"), ("fp32", "fp16"), ("int4", "model")]
)
def test_smollm_s_logits_along_the_reference_s_tokens(vkinfer, built, precision):
    folder = exports.by_builder(SMOLLM, built)
    exact = exports.by_builder(SMOLLM, built.replace("fp16", "fp32"))
    tokens, past = tokenize(folder, PROMPTS[0]), 0
    steps = Reference(exact / "model.onnx", HEAD_SIZE).logits(tokens)
    session = vkinfer.InferenceSession(folder / "model.onnx", precision=precision)
    first = empty_caches(session, HEAD_SIZE)
    stream = session.stream({name.replace("past_key_values", "present"): name for name in first})
    for _ in range(12):
        expected = steps.send(tokens[0] if past else None)
        [logits] = stream.run(
            None,
            step_inputs({"input_ids", "attention_mask"}, tokens, past) | ({} if past else first),
        )
        assert (
            relative_l2(logits[:, -1], expected[None])
            <= BOUNDS["fp32" if built == "int4" else "fp16"]
        )
        tokens, past = [int(expected.argmax())], past + len(tokens)


def test_gpt2(vkinfer):
    folder = exports.by_optimum("distilbert/distilgpt2")
    check_alone_and_together(vkinfer, folder, [tokenize(folder, text) for text in PROMPTS], 12)


@pytest.mark.parametrize(
    "config",
    [{"model_type": "qwen2"}, {"model_type": "gemma2", "head_dim": 16, "sliding_window": 8}],
    ids=lambda config: config["model_type"],
)
def test_other_families(vkinfer, config):
    folder = exports.seeded_by_optimum("text-generation", **SMALL | config)
    check_alone_and_together(vkinfer, folder, [list(range(3, 24)), [7, 8]], 30)


def translate(folder, prompt, stop, **inputs):
    [encoded] = open_session(folder / "encoder_model.onnx").run(["last_hidden_state"], inputs)
    mask = np.ones(encoded.shape[:2], np.int64)
    reference = Reference(folder / "decoder_model_merged.onnx")
    return reference.greedy(
        prompt, 60, stop=stop, encoder_hidden_states=encoded, encoder_attention_mask=mask
    )


def start_together(model, prompts, count):
    """Each has run before, so that none is still compiling when the others end."""
    for prompt in prompts:
        list(model.generate(prompt[0], max_new=2, stop_tokens=[]))
    return [model.generate(prompt[0], max_new=count, stop_tokens=[]) for prompt in prompts]


def test_t5_as_a_stored_model(vkinfer, daemon):
    folder = exports.by_optimum("google-t5/t5-small", "text2text-generation")
    tokens = np.array([tokenize(folder, "translate English to German: The house is wonderful.")])
    expected = translate(folder, [0], [1], input_ids=tokens, attention_mask=np.ones_like(tokens))
    daemon.json("add", "t5", folder)
    assert list(vkinfer.LanguageModel(vkinfer.Stored("t5")).generate(tokens[0])) == expected
    assert (
        Tokenizer.from_file(str(folder / "tokenizer.json")).decode(expected)
        == "Das Haus ist wunderbar."
    )
    daemon.json("rm", "t5")
    assert daemon.json("ls")["models"] == []


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_translations_share_steps_and_plans(vkinfer, daemon, precision):
    folder = exports.by_optimum("google-t5/t5-small", "text2text-generation")
    prompts = [
        np.array([tokenize(folder, f"translate English to German: {text}")])
        for text in ("My house is very old.", "The garden is too small.", "Good morning.")
    ]
    assert len({prompt.size for prompt in prompts}) > 1
    model = vkinfer.LanguageModel(folder, precision=precision)
    before = daemon.json("status")["plans"]["builds"]
    together = start_together(model, prompts, 40)
    for generation, prompt in zip(together, prompts, strict=True):
        expected = translate(folder, [0], [1], input_ids=prompt, attention_mask=prompt * 0 + 1)
        assert list(generation)[: len(expected)] == expected
    assert [generation.report["largest_batch"] for generation in together] == [3, 3, 3]
    assert daemon.json("status")["plans"]["builds"] - before < 20


LAYERS = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
LIKE_BART = {f"{part}_{name}": LAYERS[name] for part in ("encoder", "decoder") for name in LAYERS}
LIKE_BART |= {"init_std": 0.3, "max_position_embeddings": 256, "pad_token_id": 1}
LIKE_T5 = {"num_layers": 2, "num_heads": 4, "d_kv": 16, "d_ff": 64}


@pytest.mark.parametrize(
    ("family", "sizes"),
    [(name, LIKE_BART) for name in ("bart", "marian", "m2m_100", "mbart", "pegasus", "blenderbot")]
    + [(name, LIKE_T5) for name in ("mt5", "longt5")],
)
def test_other_encoders_and_decoders(vkinfer, family, sizes):
    config = {"model_type": family, "d_model": 64, "vocab_size": 300, "decoder_start_token_id": 2}
    folder = exports.seeded_by_optimum("text2text-generation", **config, **sizes)
    prompts = [np.arange(first, first + size)[None] for first, size in ((5, 9), (90, 30), (7, 130))]
    together = start_together(vkinfer.LanguageModel(folder), prompts, 200)
    assert [list(generation)[:60] for generation in together] == [
        translate(folder, [2], [], input_ids=prompt, attention_mask=prompt * 0 + 1)
        for prompt in prompts
    ]
    # M2M-100 adds its cache's length to positions that it takes from the tokens.
    shared = 1 if family == "m2m_100" else 2
    assert [generation.report["largest_batch"] for generation in together] == [shared, shared, 1]


def test_whisper_over_http(site, daemon, tmp_path):
    folder = exports.by_optimum("openai/whisper-tiny", "automatic-speech-recognition")
    samples = np.int16(speak("The first train leaves at seven in the morning.") * 32767)
    recording = io.BytesIO()
    with wave.open(recording, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())

    np.save(tmp_path / "sound.npy", samples / np.float32(32768))
    exports.python(
        "-c",
        FEATURES,
        tmp_path / "sound.npy",
        tmp_path / "features.npy",
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    *prompt, end = (
        tokenizer.token_to_id(f"<|{name}|>")
        for name in ("startoftranscript", "en", "transcribe", "notimestamps", "endoftext")
    )
    expected = translate(folder, prompt, [end], input_features=np.load(tmp_path / "features.npy"))
    found = daemon.json(
        "generate", folder, "--tokens", ",".join(map(str, prompt)), "-i", tmp_path / "features.npy"
    )
    assert found["tokens"] == expected
    with serving(folder, site, daemon) as client:
        transcript = client.audio.transcriptions.create(
            model="any", file=("speech.wav", recording.getvalue())
        )
    assert transcript.text == tokenizer.decode(expected).strip()
    assert "morning" in transcript.text
