"""The automatic checks of a run, as they are recorded in `uns["boms"]["checks"]`."""

from typing import Literal

Verdict = Literal["pass", "warn", "fail"]
Check = dict[str, float | str]


def outcome(value: float, verdict: Verdict, message: str, **details: float | str) -> Check:
    """One check, in plain numbers and text, which zarr and h5ad both store and give back."""
    entries = {"value": value, "verdict": verdict, "message": message, **details}
    return {name: str(entry) if isinstance(entry, str) else float(entry) for name, entry in entries.items()}
