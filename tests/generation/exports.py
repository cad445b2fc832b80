"""Folders as optimum and onnxruntime-genai's builder write them. They are kept between runs."""

import json
import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vkinfer"
PYTHON = CACHE / "programs-venv/bin/python"
# The builder needs a later transformers than optimum allows.
BUILDER_PYTHON = CACHE / "models-venv/bin/python"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDED = """
import json, sys, torch, transformers
torch.manual_seed(0)
config = transformers.AutoConfig.for_model(**json.loads(sys.argv[1]))
kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
getattr(transformers, f"AutoModelFor{kind}").from_config(config).save_pretrained(sys.argv[2])
"""
DOWNLOAD = """
import sys, huggingface_hub
wanted = ["*.json", "*.safetensors", "*.txt"]
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=wanted))
"""


def python(*arguments, interpreter=PYTHON):
    return subprocess.check_output([interpreter, *map(str, arguments)], text=True).strip()


def made(name, make):
    folder = CACHE / "models/generation" / name
    if not (folder / "done").exists():
        make(folder)
        (folder / "done").touch()
    return folder


def export(source, task, folder):
    python("-m", "optimum.exporters.onnx", "-m", source, "--task", f"{task}-with-past", folder)


def by_optimum(repository, task="text-generation"):
    return made(repository.partition("/")[2], lambda folder: export(repository, task, folder))


def seeded_by_optimum(task, **config):
    def make(folder):
        python("-c", SEEDED, json.dumps(config), folder / "checkpoint")
        export(folder / "checkpoint", task, folder)

    return made(f"seeded-{config['model_type']}", make)


def by_builder(repository, precision):
    """At the default accuracy_level ONNX Runtime would round the activations to 8 bits."""

    def make(folder):
        checkpoint = python("-c", DOWNLOAD, repository)
        provider = "cuda" if precision == "fp16" else "cpu"
        python(
            "-m",
            "onnxruntime_genai.models.builder",
            "-i",
            checkpoint,
            "-o",
            folder,
            "-c",
            folder / "cache",
            "-p",
            precision,
            "-e",
            provider,
            "--extra_options",
            "accuracy_level=1",
            "hf_token=false",
            interpreter=BUILDER_PYTHON,
        )

    return made(f"{repository.partition('/')[2]}-built-{precision}", make)
