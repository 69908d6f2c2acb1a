"""Random tissue with known cells, from which the bundled network learns.

Lengths are in pixels of the network's grid, which are about a micrometre. Images are `STAIN_DETAIL` times as fine.
"""
