"""A run in a few figures, as the log, the command line and the report give them."""

import pandas as pd

from boms._elements.runs.record import Run


def share_in_cells(obs: pd.DataFrame, n_molecules: int) -> str:
    """`n_molecules` took part in the run: control probes, poor calls and masked rows are not among them."""
    return f"{obs['n_molecules'].sum() / n_molecules:.1%}"


def summarise(run: Run, obs: pd.DataFrame, n_molecules: int) -> dict[str, str]:
    """The figures as text, by their labels."""
    bandwidth, microns = run.params["spatial_bandwidth"], run.params.get("microns_per_unit")
    figures = {
        "Cells": f"{len(obs):,}",
        "Molecules that count": f"{n_molecules:,}",
        "Molecules in cells": share_in_cells(obs, n_molecules),
        "Molecules in the median cell": f"{obs['n_molecules'].median():,.0f}",
        "Genes in the median cell": f"{obs['n_genes'].median():,.0f}",
    }
    if "has_nucleus" in obs and obs["has_nucleus"].any():
        figures["Cells with a nucleus"] = f"{obs['has_nucleus'].mean():.1%}"
    if "n_controls" in obs and (controls := obs["n_controls"].sum()):
        figures["Control probes in cells"] = f"{controls / (controls + obs['n_molecules'].sum()):.2%}"
    figures["Spatial bandwidth"] = f"{bandwidth:.3g}"
    if microns:
        figures["Spatial bandwidth"] += " µm" if microns == 1 else f" ({bandwidth * microns:.3g} µm)"
    return figures
