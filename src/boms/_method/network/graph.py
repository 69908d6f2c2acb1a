"""The network as a graph of ONNX operators."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boms._method.network.architecture import N_INPUTS, apply_layers

INPUT = "input"
_OPSET, _IR_VERSION = 17, 8


class Node(NamedTuple):
    name: str  # of its output, too
    kind: str
    inputs: tuple[str, ...]
    options: dict[str, Any]


class Graph:
    """Records layers as nodes. A value is the name of a node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    @classmethod
    def of_network(cls) -> Graph:
        graph = cls()
        apply_layers(graph, INPUT)
        return graph

    @property
    def values(self) -> list[str]:
        """From the input to the output."""
        return [INPUT, *(node.name for node in self.nodes)]

    def node(self, kind: str, *inputs: str, **options: Any) -> str:
        self.nodes.append(Node(f"value{len(self.nodes)}", kind, inputs, options))
        return self.nodes[-1].name

    def convolve(self, name: str, x: str, n_in: int, n_out: int, size: int, stride: int = 1) -> str:
        options = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [(size - 1) // 2] * 4}
        return self.node("Conv", x, f"{name}.weight", f"{name}.bias", **options)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def add(self, a: str, b: str) -> str:
        return self.node("Add", a, b)

    def repeat(self, x: str) -> str:
        options = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self.node("Resize", x, "", "twice", **options)

    def unfold(self, x: str) -> str:
        return self.node("DepthToSpace", x, blocksize=2, mode="CRD")

    def open_session(self, constants: Mapping[str, NDArray[Any]], outputs: Sequence[str] = ()) -> Any:
        """ONNX Runtime on the calling thread. By default it gives the last value."""
        import onnxruntime  # here, as the published algorithm needs neither this nor onnx
        from onnx import TensorProto, helper, numpy_helper

        constants = {**constants, "twice": np.array([1, 1, 2, 2], np.float32)}
        used = {name for node in self.nodes for name in node.inputs}
        definition = helper.make_graph(
            [helper.make_node(kind, inputs, [name], **options) for name, kind, inputs, options in self.nodes],
            "flows",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, N_INPUTS, "rows", "columns"])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs or self.values[-1:]],
            [numpy_helper.from_array(values, name) for name, values in constants.items() if name in used],
        )
        model = helper.make_model(definition, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # it would keep the largest tile's memory for good
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
