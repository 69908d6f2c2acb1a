"""Everything that is the same for all tiles of a run."""

from dataclasses import asdict, dataclass

from boms._method.meanshift.expression import Loadings
from boms._method.meanshift.modes import Shortcuts
from boms._method.network.prediction import Predictor
from boms._types import Ints

# How far each stage lets one molecule influence another, in bandwidths.
_MEAN_SHIFT_REACH = 4
_NETWORK_REACH = 8


@dataclass(frozen=True)
class Settings:
    """The method's parameters, under the names of `segment`'s arguments."""

    spatial_bandwidth: float
    range_bandwidth: float
    n_neighbors: int
    min_molecules: int
    alpha: float | None  # None where no flows act
    n_iter: int
    refine: bool
    z_scale: float | None
    outline_threshold: float | None  # None where no outlines are wanted

    def __str__(self) -> str:
        values = {name: f"{value:.4g}" if isinstance(value, float) else value for name, value in asdict(self).items()}
        return ", ".join(f"{name}={value}" for name, value in values.items())


@dataclass(frozen=True)
class Model:
    """Parameters, and what was fitted on the survey."""

    settings: Settings
    origin: tuple[float, float]
    columns: Ints  # in the table, of each gene code
    n_columns: int
    loadings: Loadings | None  # None where mean shift ignores expression
    shortcuts: Shortcuts
    predictor: Predictor | None  # with `refine`

    @property
    def n_genes(self) -> int:
        return len(self.columns)

    @property
    def halo(self) -> float:
        """The margin round a tile, in the molecules' units."""
        return (_MEAN_SHIFT_REACH + _NETWORK_REACH * self.settings.refine) * self.settings.spatial_bandwidth
