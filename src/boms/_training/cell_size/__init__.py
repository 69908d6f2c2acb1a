"""Fitting the model that reads the cell radius off the molecules: `python -m boms._training.cell_size`."""
