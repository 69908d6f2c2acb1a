"""The network's layers, written once for both ONNX Runtime, which runs them, and torch, which trains them.

A U-Net that works at a half, a quarter and an eighth of the grid's resolution, where wide layers are cheap.
"""

from typing import Protocol

N_INPUTS = 24
OUTPUTS = ("dx", "dy", "spread", "centre", "inside", "nucleus")
STRIDE = 8  # of the coarsest level: images start and end at multiples of it
OFFSET_UNIT = 4  # pixels, for `dx` and `dy`
_WIDTHS = (48, 64, 80)


class Layers[T](Protocol):
    def convolve(self, name: str, x: T, n_in: int, n_out: int, size: int, stride: int = 1) -> T:
        """With zero padding of `(size - 1) // 2`, and the weights `name.weight` and `name.bias`."""

    def relu(self, x: T) -> T: ...

    def add(self, a: T, b: T) -> T: ...

    def repeat(self, x: T) -> T:
        """Each pixel becomes four equal ones."""

    def unfold(self, x: T) -> T:
        """Each four channels become one, of twice the resolution."""


def apply_layers[T](layers: Layers[T], x: T) -> T:
    """From (batch, `N_INPUTS`, rows, columns) to (batch, `OUTPUTS`, rows, columns)."""

    def residual(name: str, x: T, width: int) -> T:
        inner = layers.relu(layers.convolve(f"{name}.first", x, width, width, 3))
        return layers.relu(layers.add(layers.convolve(f"{name}.second", inner, width, width, 3), x))

    skips, n_in = [], N_INPUTS
    for level, width in enumerate(_WIDTHS):
        x = layers.relu(layers.convolve(f"down{level}", x, n_in, width, 3 if level else 4, 2))
        x, n_in = residual(f"encode{level}", x, width), width
        skips.append(x)
    for level, width in reversed(list(enumerate(_WIDTHS[:-1]))):
        x = layers.add(layers.repeat(layers.convolve(f"up{level}", x, n_in, width, 1)), skips[level])
        x, n_in = residual(f"decode{level}", x, width), width
    return layers.unfold(layers.convolve("head", x, n_in, 4 * len(OUTPUTS), 1))


class _Shapes:
    def __init__(self) -> None:
        self.found: dict[str, tuple[int, ...]] = {}

    def convolve(self, name: str, x: None, n_in: int, n_out: int, size: int, stride: int = 1) -> None:
        self.found |= {f"{name}.weight": (n_out, n_in, size, size), f"{name}.bias": (n_out,)}

    def relu(self, *_: None, **__: None) -> None:
        pass

    add = repeat = unfold = relu


def weight_shapes() -> dict[str, tuple[int, ...]]:
    shapes = _Shapes()
    apply_layers(shapes, None)
    return shapes.found
