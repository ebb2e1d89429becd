"""Nodes and views. World space is RAS in mm, and arrays are indexed [k, j, i]."""
