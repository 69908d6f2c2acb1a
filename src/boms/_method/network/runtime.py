"""Running the network with ONNX Runtime, on the calling thread."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from boms._method.network.graph import INPUT, Graph
from boms._method.network.integers import in_integers
from boms._method.network.weights import RANGES, Weights, bundled_weights
from boms._types import Floats

_KEPT_SESSIONS = 4
_sessions: dict[str, Any] = {}
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Network:
    """Weights that can travel to a worker, which keeps a session for them."""

    weights: Weights

    @classmethod
    def bundled(cls) -> Network:
        return cls(bundled_weights())

    def __reduce__(self) -> tuple[Callable[..., Network], tuple[Weights, ...]]:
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
        return session.run(None, {INPUT: inputs[None]})[0][0]


def _open_session(weights: Weights) -> Any:
    """Weights have no ranges while they are being trained."""
    graph, constants = in_integers(weights) if RANGES in weights else (Graph.of_network(), weights)
    return graph.open_session(constants)
