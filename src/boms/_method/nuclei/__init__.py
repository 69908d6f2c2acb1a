"""Nuclei and flows from stains, masks and outlines."""
