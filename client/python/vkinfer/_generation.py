"""Language models, in token numbers."""

import array
import ctypes
from collections.abc import Iterable
from ctypes import c_int64, c_size_t, c_uint32, pointer
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkinfer import _arrays, _library
from vkinfer._client import Client
from vkinfer._device import notice_device
from vkinfer._errors import refuse
from vkinfer._library import GenerationOptions, Handle, call, lib, read_report
from vkinfer._memory import check_number
from vkinfer._models import GENERATES, PathLike, Precision, Stored, load
from vkinfer._scheduling import Priority, Schedule

LARGEST = 2**32 - 1


def _token_array(tokens: Iterable[int]) -> "ctypes.Array[c_uint32]":
    numbers = list(tokens)
    try:
        packed = array.array("I", numbers)
    except (TypeError, OverflowError):
        packed = array.array("I", [check_number("token", token, LARGEST) for token in numbers])
    return (c_uint32 * len(packed)).from_buffer(packed)


class Generation:
    """Yields the new tokens as they come. Dropping it, or leaving its `with`, cancels the rest."""

    def __init__(self, client: Client, handle: Handle) -> None:
        self._client = client
        self._handle = handle

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> int:
        self._client._connection()
        token, count = c_uint32(), c_size_t()
        call(lib.vki_generation_next, self._handle, token, 1, count)
        if count.value == 0:
            raise StopIteration
        return token.value

    def cancel(self) -> None:
        """From any thread. After the tokens that were on their way, it raises `CANCELLED`."""
        self._client._connection()
        lib.vki_generation_cancel(self._handle)

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    @property
    def report(self) -> dict[str, Any] | None:
        """After the end: `finish`, `reused`, `prefill_ns`, `decode_ns` and `largest_batch`."""
        report = lib.vki_generation_report(self._handle)
        return read_report(report) if report else None


class LanguageModel:
    """A folder from optimum or onnxruntime-genai's builder, its decoder's file, or a stored one.

    Any number of threads may generate at once, and they then share their steps.
    """

    def __init__(
        self,
        source: PathLike | Stored,
        *,
        precision: Precision = "model",
        pinned: bool = False,
        socket: PathLike | None = None,
        client: Client | None = None,
    ) -> None:
        if client and socket:
            raise refuse("give a client or a socket, not both")
        self.client = client or Client(socket)
        self._model = load(self.client._connection(), source, precision, pinned, GENERATES)
        notice_device(self.client)

    def generate(
        self,
        tokens: Iterable[int],
        *,
        max_new: int | None = None,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        repetition_penalty: float = 1,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        features: ArrayLike | None = None,
        priority: Priority = "normal",
        deadline_ms: float | None = None,
        batching: bool = True,
    ) -> Generation:
        """Continues the tokens. A model of speech also takes its encoder's `features`."""
        if max_new == 0 or not top_p > 0 or not repetition_penalty > 0:
            raise refuse("max_new, top_p and repetition_penalty must be above 0")
        options = GenerationOptions(
            size=ctypes.sizeof(GenerationOptions),
            max_new=check_number("max_new", max_new or 0, LARGEST),
            temperature=temperature,
            top_k=check_number("top_k", top_k, LARGEST),
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            has_seed=seed is not None,
            seed=(seed or 0) % 2**64,
            job=pointer(Schedule(priority, deadline_ms, batching).job_options()),
        )
        if stop_tokens is not None:
            options.stop_tokens = stop = _token_array(stop_tokens)
            options.stop_count = len(stop)
        if features is not None:
            given = np.asarray(features)
            given = np.ascontiguousarray(
                given, np.float16 if given.dtype.name == "float16" else np.float32
            )
            dtype, shape = _arrays.DTYPE_NUMBERS[given.dtype], (c_int64 * given.ndim)(*given.shape)
            options.features = pointer(_library.Tensor(dtype=dtype, rank=given.ndim, shape=shape))
            options.feature_data = given.ctypes.data
        prompt = _token_array(tokens)
        self.client._connection()
        arguments = (self._model, prompt, len(prompt), options)
        return Generation(
            self.client, Handle(lib.vki_generation_free, lib.vki_generation_start, *arguments)
        )
