"""Nodes and views. World space is RAS in mm, also in a `Grid`, and arrays are indexed [k, j, i]."""
