"""The engines that vkinfer is compared with. Each is timed from host inputs to host outputs.

A peer is made in two steps. Its constructor does the slow work while other processes do theirs;
start() and run() are called when it has the GPU to itself.
"""

import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np

from tests.bench.rows import Row
from tests.models.catalog import Array
from tests.models.store import StoredModel


class Peer:
    modules: tuple[str, ...] = ()
    description = ""

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        self.inputs = model.inputs(row.batch)
        self.half = row.precision == "fp16"

    @classmethod
    def missing_modules(cls) -> list[str]:
        return [name for name in cls.modules if not importlib.util.find_spec(name)]

    def start(self) -> None:
        pass

    def run(self) -> list[Array]:
        raise NotImplementedError


class Torch(Peer):
    """Channels-last, compiled with freezing, and replayed as one CUDA graph with its copies."""

    modules = ("torch",)
    tf32 = False

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import torch
        import torch._inductor.config

        from tests.models import zoo

        super().__init__(model, row, scratch)
        if not torch.cuda.is_available():
            raise RuntimeError("no CUDA device")
        self.description = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"
        torch.set_num_threads(2)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = self.tf32
        torch.backends.cuda.matmul.allow_tf32 = self.tf32
        torch._inductor.config.freezing = True

        dtype = torch.float16 if self.half else torch.float32
        formats = {4: torch.channels_last, 5: torch.channels_last_3d}
        network = zoo.build(row.model).to("cuda", dtype)
        for weight in network.parameters():
            if weight.ndim in formats:
                weight.data = weight.data.contiguous(memory_format=formats[weight.ndim])

        def adapt(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.ndim in formats:
                return tensor.to(dtype, memory_format=formats[tensor.ndim])
            return tensor.to(dtype) if tensor.is_floating_point() else tensor

        def forward(*inputs: torch.Tensor) -> list[torch.Tensor]:
            result = network(*map(adapt, inputs))
            outputs = result if isinstance(result, tuple) else (result,)
            return [output.float().contiguous() for output in outputs]

        self.forward = torch.compile(forward, dynamic=False)
        self.host_inputs = [torch.from_numpy(a).pin_memory() for a in self.inputs.values()]
        self.device_inputs = [tensor.cuda() for tensor in self.host_inputs]
        with torch.no_grad():
            self.host_outputs = [y.cpu().pin_memory() for y in self.forward(*self.device_inputs)]
        self.outputs = [tensor.numpy() for tensor in self.host_outputs]

    def enqueue(self) -> None:
        for device, host in zip(self.device_inputs, self.host_inputs, strict=True):
            device.copy_(host, non_blocking=True)
        for host, device in zip(self.host_outputs, self.forward(*self.device_inputs), strict=True):
            host.copy_(device, non_blocking=True)

    def start(self) -> None:
        import torch

        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        torch.cuda.set_stream(self.stream)
        with torch.no_grad():
            for _ in range(3):
                self.enqueue()
            self.stream.synchronize()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.enqueue()
        for output in self.outputs:
            output.fill(np.nan)

    def run(self) -> list[Array]:
        self.graph.replay()
        self.stream.synchronize()
        return self.outputs


class TorchWithTf32(Torch):
    """Its products of floats round their operands to ten bits, and so reach the matrix units."""

    tf32 = True


class Plugin(Peer):
    """ONNX Runtime with a provider that is a plugin."""

    def open(self, model: StoredModel, name: str, path: str, **settings: str) -> None:
        import onnx
        import onnxruntime
        from onnxruntime.transformers.float16 import convert_float_to_float16

        self.description = f"ONNX Runtime {onnxruntime.__version__} {name}"
        onnxruntime.register_execution_provider_library(name, path)
        devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == name]
        if not devices:
            raise RuntimeError(f"{name} has no device")

        graph = onnx.load(model.onnx)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_provider_for_devices(devices[:1], settings)
        # With fixed sizes it folds the shape arithmetic, as the other engines do.
        for declared in graph.graph.input:
            sizes = self.inputs[declared.name].shape
            for dim, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
                dim.dim_value = size
        if self.half and "precision" not in settings:
            graph = convert_float_to_float16(graph, keep_io_types=True)
        self.session = onnxruntime.InferenceSession(
            graph.SerializeToString(), options, enable_fallback=False
        )
        if name not in self.session.get_providers():
            raise RuntimeError("it fell back to the CPU")
        self.run()

    def run(self) -> list[Array]:
        return self.session.run(None, self.inputs)


class WebGpu(Plugin):
    """It is Vulkan on Linux."""

    modules = ("onnx", "onnxruntime", "onnxruntime_ep_webgpu")

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import onnxruntime_ep_webgpu as provider

        super().__init__(model, row, scratch)
        # Otherwise it needs a GPU in sysfs, which containers hide. It still prefers a real one.
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        self.open(model, provider.get_ep_name(), provider.get_library_path())


class Ggml(Plugin):
    modules = ("onnx", "onnxruntime", "onnxruntime_ggml")

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import onnxruntime_ggml as provider

        super().__init__(model, row, scratch)
        self.open(model, provider.EP_NAME, provider.library_path(), device="gpu")


class Provider(Plugin):
    """Ours. This and the next need the package and a daemon, which provider.py supplies."""

    modules = ("onnx", "onnxruntime", "vkinfer")

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import vkinfer

        super().__init__(model, row, scratch)
        library = vkinfer.provider_library()
        self.open(model, "VkinferExecutionProvider", library, precision=row.precision, claim="all")


class Session(Peer):
    modules = ("vkinfer",)
    description = "vkinfer.InferenceSession"

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import vkinfer

        super().__init__(model, row, scratch)
        self.session = vkinfer.InferenceSession(
            model.onnx, precision="fp16" if self.half else "fp32"
        )
        self.run()

    def run(self) -> list[Array]:
        return self.session.run(None, self.inputs)


class Ncnn(Peer):
    """ncnn's Vulkan back end, on a model converted by pnnx. A batch runs one sample at a time."""

    modules = ("ncnn", "pnnx")

    def __init__(self, model: StoredModel, row: Row, scratch: Path) -> None:
        import ncnn

        super().__init__(model, row, scratch)
        if ncnn.get_gpu_count() == 0:
            raise RuntimeError("no Vulkan device")
        device = ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()
        self.description = f"ncnn {ncnn.__version__} on {device}"
        self.convert(model, scratch)

        self.net = ncnn.Net()
        self.net.opt.use_vulkan_compute = True
        self.net.opt.use_fp16_packed = self.half
        self.net.opt.use_fp16_storage = self.half
        self.net.opt.use_fp16_arithmetic = self.half
        if self.net.load_param(str(scratch / "model.ncnn.param")) != 0:
            raise RuntimeError("ncnn lacks a layer of the converted model")
        if self.net.load_model(str(scratch / "model.ncnn.bin")) != 0:
            raise RuntimeError("ncnn cannot load the converted weights")

        # A Mat only borrows its array.
        self.arrays = [
            a.astype(np.int32) if a.dtype == np.int64 else a for a in self.inputs.values()
        ]
        self.samples = [[ncnn.Mat(a[i]) for a in self.arrays] for i in range(row.batch)]
        self.outputs = [np.full_like(a, np.nan) for a in model.expected(row.batch).values()]

    def convert(self, model: StoredModel, scratch: Path) -> None:
        package = importlib.util.find_spec("pnnx")
        assert package and package.origin
        samples = [f"in{number}.npy" for number in range(len(self.inputs))]
        for name, array in zip(samples, self.inputs.values(), strict=True):
            np.save(scratch / name, array[:1])
        (scratch / "model.onnx").symlink_to(model.onnx.resolve())
        converter = str(Path(package.origin).with_name("pnnx"))
        command = [converter, "model.onnx", f"input={','.join(samples)}", "fp16=0"]
        if subprocess.run(command, cwd=scratch, capture_output=True, check=False).returncode != 0:
            raise RuntimeError("pnnx cannot convert the model")

    def run(self) -> list[Array]:
        for index, sample in enumerate(self.samples):
            with self.net.create_extractor() as extractor:
                for number, tensor in enumerate(sample):
                    extractor.input(f"in{number}", tensor)
                for number, output in enumerate(self.outputs):
                    status, result = extractor.extract(f"out{number}")
                    if status != 0:
                        raise RuntimeError(f"ncnn failed with status {status}")
                    output[index] = np.asarray(result).reshape(output.shape[1:])
        return self.outputs


PEERS: dict[str, type[Peer]] = {
    "torch": Torch,
    "torch-tf32": TorchWithTf32,
    "webgpu": WebGpu,
    "ncnn": Ncnn,
}
# For provider.py.
ENGINES = PEERS | {"ggml": Ggml, "provider": Provider, "session": Session}
VULKAN_PEERS = ("webgpu", "ncnn")
