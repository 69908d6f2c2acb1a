"""Saving into a SpatialData store without losing what it holds."""
