"""The size of cells and the thickness of the tissue."""
