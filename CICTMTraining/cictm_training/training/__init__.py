"""Configurations, training pairs, checkpoints and the Lightning loop."""
