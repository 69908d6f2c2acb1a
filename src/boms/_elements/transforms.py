"""Where elements lie against each other, as 3 x 3 matrices on x and y."""

from collections.abc import Iterable, Sequence

import numpy as np
from spatialdata.models import SpatialElement
from spatialdata.transformations import get_transformation

from boms._types import Floats


def shared_systems(elements: Iterable[SpatialElement]) -> list[str]:
    """The coordinate systems that all `elements` are in."""
    return sorted(set.intersection(*(set(get_transformation(element, get_all=True)) for element in elements)))


def shared_system(elements: Iterable[SpatialElement], coordinate_system: str | None = None) -> str:
    """The named coordinate system, else the only one that all `elements` are in, else "global"."""
    shared = shared_systems(elements)
    if coordinate_system is None and len(shared) == 1:
        return shared[0]
    wanted = "global" if coordinate_system is None else coordinate_system
    if wanted not in shared:
        raise ValueError(
            f"`coordinate_system`: {wanted!r} is not shared by the elements in use; they share {shared or 'none'}."
        )
    return wanted


def to_system(element: SpatialElement, system: str) -> Floats:
    """The matrix that takes the element's own x and y into `system`."""
    transformation = get_transformation(element, system)
    try:
        return transformation.to_affine_matrix(("x", "y"), ("x", "y"))
    except ValueError:  # an Affine that writes z must be asked for it
        return transformation.to_affine_matrix(("x", "y", "z"), ("x", "y", "z"))[np.ix_([0, 1, 3], [0, 1, 3])]


def matrix_between(source: SpatialElement, target: SpatialElement, coordinate_system: str | None = None) -> Floats:
    """The matrix from the own frame of `source` to that of `target`, by way of a coordinate system that they share."""
    system = shared_system([source, target], coordinate_system)
    of_source, of_target = to_system(source, system), to_system(target, system)
    if not all(np.isfinite(matrix).all() and np.linalg.det(matrix) for matrix in (of_source, of_target)):
        raise ValueError(f"The transformation of an element in use into {system!r} cannot be inverted.")
    return np.eye(3) if np.array_equal(of_source, of_target) else np.linalg.solve(of_target, of_source)


def into_first_frame(elements: Sequence[SpatialElement], coordinate_system: str | None = None) -> list[Floats | None]:
    """For each element, the matrix into the first one's own frame; None where it is there already."""
    if len(elements) == 1:
        return [None]
    system = shared_system(elements, coordinate_system)
    matrices = (matrix_between(element, elements[0], system) for element in elements)
    return [None if np.array_equal(matrix, np.eye(3)) else matrix for matrix in matrices]
