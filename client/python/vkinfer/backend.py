"""The interface of `onnx.backend`. Keyword arguments go to `InferenceSession`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from vkinfer._errors import Error, ErrorCode, refuse
from vkinfer._session import InferenceSession


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        text = f"{len(values)} inputs are given, but the model takes {len(names)}"
        raise refuse(text)
    return dict(zip(names, values, strict=False))


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        ports = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [port.name for port in ports]
        self._results = base.namedtupledict(
            "Outputs", [port.name for port in session.get_outputs()]
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dictionary, a list in the model's order, or one array."""
        return self._results(*self.session.run(None, _by_name(self._input_names, inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tensors come from the CPU's memory and return to it."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | str | bytes, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(ErrorCode.UNSUPPORTED, f"the device is {device!r}, not 'CPU'")
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, **kwargs))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        given = _by_name([name for name in node.input if name], inputs)
        feed = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
