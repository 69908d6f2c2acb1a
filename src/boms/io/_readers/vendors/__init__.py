"""Each vendor's output folder."""
