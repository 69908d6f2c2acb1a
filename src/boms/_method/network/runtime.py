"""Running the network with ONNX Runtime, on the calling thread."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boms._method.network.architecture import N_INPUTS, apply_layers
from boms._method.network.weights import Weights, bundled_weights
from boms._types import Floats

_OPSET, _IR_VERSION = 17, 8
_KEPT_SESSIONS = 4
_sessions: dict[str, Any] = {}
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Network:
    """Weights that can travel to a worker, which keeps a session for them."""

    weights: Weights

    @classmethod
    def bundled(cls) -> "Network":
        return cls(bundled_weights())

    def __reduce__(self) -> tuple[Callable[..., "Network"], tuple[Weights, ...]]:
        """Every worker has the bundled weights already."""
        return (Network.bundled, ()) if self.weights is bundled_weights() else (Network, (self.weights,))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.weights[name].tobytes() for name in sorted(self.weights))).hexdigest()

    def __call__(self, inputs: Floats) -> Floats:
        """From (`N_INPUTS`, rows, columns) to (`OUTPUTS`, rows, columns)."""
        with _lock:
            if self.digest not in _sessions:
                if len(_sessions) == _KEPT_SESSIONS:
                    del _sessions[next(iter(_sessions))]
                _sessions[self.digest] = _open_session(self.weights)
            session = _sessions[self.digest]
        return session.run(None, {"input": inputs[None]})[0][0]


def _open_session(weights: Weights) -> Any:
    import onnxruntime  # here, as the published algorithm needs neither this nor onnx
    from onnx import TensorProto, helper, numpy_helper

    graph = _GraphLayers()
    output = apply_layers(graph, "input")
    constants = weights | {"twice": np.array([1, 1, 2, 2], np.float32)}
    definition = helper.make_graph(
        [helper.make_node(kind, inputs, [name], **options) for name, kind, inputs, options in graph.nodes],
        "flows",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, N_INPUTS, "rows", "columns"])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(definition, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # it would keep the largest tile's memory for good
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


class _GraphLayers:
    """Records the layers as ONNX nodes. A value is the name of a node's output."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, str, list[str], dict[str, Any]]] = []

    def _node(self, kind: str, *inputs: str, **options: Any) -> str:
        self.nodes.append((f"value{len(self.nodes)}", kind, list(inputs), options))
        return self.nodes[-1][0]

    def convolve(self, name: str, x: str, n_in: int, n_out: int, size: int, stride: int = 1) -> str:
        options = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [(size - 1) // 2] * 4}
        return self._node("Conv", x, f"{name}.weight", f"{name}.bias", **options)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def add(self, a: str, b: str) -> str:
        return self._node("Add", a, b)

    def repeat(self, x: str) -> str:
        options = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self._node("Resize", x, "", "twice", **options)

    def unfold(self, x: str) -> str:
        return self._node("DepthToSpace", x, blocksize=2, mode="CRD")
