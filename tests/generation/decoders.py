"""Decoders with seeded weights, in the forms that exporters write."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from tests.support.jobs import IR_VERSION

# As onnxruntime-genai's builder; as optimum; as optimum with positions from the past's length; and
# that in a branch and without a mask, as optimum writes the decoder of an encoder.
FORMS = ("grouped", "concatenated", "unpadded", "merged")
BLOCK = 32


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    width: int = 32
    heads: int = 4
    groups: int = 2
    head_size: int = 16
    hidden: int = 64
    vocabulary: int = 200
    context: int = 4096


class Decoder:
    """Llama's layers. `bits` is 32, 16 or 4, which is halves but for the products' weights."""

    def __init__(self, form, sizes, bits=32):
        self.form, self.sizes, self.bits = form, sizes, bits
        self.dtype = np.float32 if bits == 32 else np.float16
        self.type = TensorProto.FLOAT if bits == 32 else TensorProto.FLOAT16
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, outputs=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = outputs or [f"v{len(self.nodes)}"]
        self.nodes.append(make_node(kind, names, outputs, **attributes))
        return outputs[0]

    def weights(self, *shape, scale=1.0):
        return ((self.random.random(shape, np.float32) - 0.5) * np.float32(12**0.5 * scale)).astype(
            self.dtype
        )

    def product(self, x, depth, columns, outputs=None):
        if self.bits != 4:
            return self.op(
                "MatMul", x, self.weights(depth, columns, scale=depth**-0.5), outputs=outputs
            )
        packed = self.random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = self.weights(columns * depth // BLOCK, scale=depth**-0.5 / 4.6)
        return self.op(
            "MatMulNBits",
            x,
            packed,
            scales,
            outputs=outputs,
            domain="com.microsoft",
            K=depth,
            N=columns,
            bits=4,
            block_size=BLOCK,
        )

    def norm(self, x):
        scale = 1 + self.weights(self.sizes.width, scale=0.1)
        if self.form == "grouped":
            return self.op("SimplifiedLayerNormalization", x, scale, epsilon=1e-5)
        wide = self.op("Cast", x, to=TensorProto.FLOAT)
        mean = self.op("ReduceMean", self.op("Pow", wide, np.float32(2)), [-1])
        inverse = self.op(
            "Div", np.float32(1), self.op("Sqrt", self.op("Add", mean, np.float32(1e-5)))
        )
        return self.op("Mul", scale, self.op("Cast", self.op("Mul", wide, inverse), to=self.type))

    def caches(self, layer):
        sizes = self.sizes
        size = "head_size" if self.form == "grouped" else sizes.head_size
        names = []
        for ports, prefix in (self.inputs, "past_key_values"), (self.outputs, "present"):
            names.append([f"{prefix}.{layer}.{kind}" for kind in ("key", "value")])
            ports += [
                make_tensor_value_info(name, self.type, ["batch", sizes.groups, prefix, size])
                for name in names[-1]
            ]
        return names

    def size_of(self, x, axis):
        return self.op("Gather", self.op("Shape", x), np.int64(axis))

    def prepare(self):
        """What all layers' attention shares."""
        half = self.sizes.head_size // 2
        angles = np.arange(self.sizes.context)[:, None] * 1e4 ** (-np.arange(half) / half)
        tables = [function(angles).astype(self.dtype) for function in (np.cos, np.sin)]
        if self.form == "grouped":
            total = self.size_of("attention_mask", 1)
            last = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), [1])
            return [self.op("Cast", x, to=TensorProto.INT32) for x in (last, total)] + [
                self.constant(table) for table in tables
            ]

        past = self.size_of("past_key_values.0.key", 2)
        total = self.op("Add", past, self.size_of("input_ids", 1))
        queries = self.op("Range", past, total, np.int64(1))
        positions = (
            "position_ids" if self.form == "concatenated" else self.op("Unsqueeze", queries, [0])
        )
        rotation = [
            self.op("Unsqueeze", self.op("Gather", np.tile(table, 2), positions), [1])
            for table in tables
        ]
        seen = self.op(
            "LessOrEqual",
            self.op("Range", np.int64(0), total, np.int64(1)),
            self.op("Unsqueeze", queries, [1]),
        )
        if self.form != "merged":
            real = self.op("Cast", "attention_mask", to=TensorProto.BOOL)
            seen = self.op("And", seen, self.op("Unsqueeze", real, [1, 2]))
        return [self.op("Where", seen, self.dtype(0), np.finfo(self.dtype).min), *rotation]

    def rotate(self, x, cosines, sines):
        half = self.sizes.head_size // 2
        low, high = (self.op("Slice", x, [start], [start + half], [3]) for start in (0, half))
        turned = self.op("Concat", self.op("Neg", high), low, axis=3)
        return self.op("Add", self.op("Mul", x, cosines), self.op("Mul", turned, sines))

    def repeat(self, cache):
        sizes = self.sizes
        spread = self.op(
            "Expand", self.op("Unsqueeze", cache, [2]), [1, 1, sizes.heads // sizes.groups, 1, 1]
        )
        return self.op("Reshape", spread, [0, sizes.heads, -1, sizes.head_size])

    def attend(self, x, layer, shared):
        sizes = self.sizes
        pasts, presents = self.caches(layer)
        if self.form == "grouped":
            packed = self.product(
                x, sizes.width, (sizes.heads + 2 * sizes.groups) * sizes.head_size
            )
            return self.op(
                "GroupQueryAttention",
                packed,
                "",
                "",
                *pasts,
                *shared,
                outputs=[f"attended{layer}", *presents],
                domain="com.microsoft",
                num_heads=sizes.heads,
                kv_num_heads=sizes.groups,
                do_rotary=1,
            )

        mask, *rotation = shared
        query, key, value = (
            self.op(
                "Transpose",
                self.op(
                    "Reshape",
                    self.product(x, sizes.width, heads * sizes.head_size),
                    [0, 0, heads, sizes.head_size],
                ),
                perm=[0, 2, 1, 3],
            )
            for heads in (sizes.heads, sizes.groups, sizes.groups)
        )
        keys, values = (
            self.repeat(self.op("Concat", past, new, outputs=[present], axis=2))
            for past, new, present in zip(
                pasts, (self.rotate(key, *rotation), value), presents, strict=True
            )
        )
        scores = self.op(
            "MatMul", self.rotate(query, *rotation), self.op("Transpose", keys, perm=[0, 1, 3, 2])
        )
        weights = self.op(
            "Softmax",
            self.op("Add", self.op("Mul", scores, self.dtype(sizes.head_size**-0.5)), mask),
        )
        return self.op(
            "Reshape",
            self.op("Transpose", self.op("MatMul", weights, values), perm=[0, 2, 1, 3]),
            [0, 0, -1],
        )

    def put_in_branches(self):
        branch = make_graph(self.nodes, "branch", [], self.outputs)
        inner = {port.name: f"inner {port.name}" for port in self.outputs}
        for port in branch.output:
            port.name = inner[port.name]
        for names in (names for node in branch.node for names in (node.input, node.output)):
            names[:] = [inner.get(name, name) for name in names]
        self.inputs.append(make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
        self.nodes = []
        self.op(
            "If", "use_cache_branch", outputs=list(inner), then_branch=branch, else_branch=branch
        )

    def build(self):
        sizes = self.sizes
        lengths = {"input_ids": "tokens"}
        if self.form != "merged":
            lengths["attention_mask"] = "total"
        if self.form == "concatenated":
            lengths["position_ids"] = "tokens"
        self.inputs += [
            make_tensor_value_info(name, TensorProto.INT64, ["batch", length])
            for name, length in lengths.items()
        ]
        self.outputs.append(
            make_tensor_value_info("logits", self.type, ["batch", "tokens", sizes.vocabulary])
        )
        shared = self.prepare()
        x = self.op("Gather", self.weights(sizes.vocabulary, sizes.width), "input_ids")
        for layer in range(sizes.layers):
            x = self.op(
                "Add",
                x,
                self.product(
                    self.attend(self.norm(x), layer, shared),
                    sizes.heads * sizes.head_size,
                    sizes.width,
                ),
            )
            normed = self.norm(x)
            gate, up = (self.product(normed, sizes.width, sizes.hidden) for _ in range(2))
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.product(gated, sizes.hidden, sizes.width))
        self.product(self.norm(x), sizes.width, sizes.vocabulary, ["logits"])
        if self.form == "merged":
            self.put_in_branches()
        opsets = [make_opsetid("", 21), make_opsetid("com.microsoft", 1)]
        model = make_model(
            make_graph(self.nodes, "decoder", self.inputs, self.outputs),
            opset_imports=opsets,
            ir_version=IR_VERSION,
        )
        return model, self.constants

    def save(self, folder: Path) -> Path:
        """The weights go to a file beside the model, since they may pass protobuf's limit."""
        model, constants = self.build()
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "model.onnx.data").open("wb") as data:
            for constant in constants:
                if len(raw := constant.raw_data) > 1024:
                    onnx.external_data_helper.set_external_data(
                        constant, "model.onnx.data", data.tell(), len(raw)
                    )
                    data.write(raw)
                    constant.ClearField("raw_data")
                model.graph.initializer.append(constant)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        if self.form == "grouped":
            described = {
                "context_length": self.sizes.context,
                "decoder": {"head_size": self.sizes.head_size},
            }
            (folder / "genai_config.json").write_text(json.dumps({"model": described}))
        else:
            (folder / "config.json").write_text(
                json.dumps({"max_position_embeddings": self.sizes.context})
            )
        return folder
