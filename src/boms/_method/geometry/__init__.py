"""Boxes, grids, frames and polygons."""
