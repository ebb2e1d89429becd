"""Grids, volumes and transforms. World space is LPS in millimetres; arrays are [channel, z, y, x]."""
