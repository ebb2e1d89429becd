"""Replaced by `inference`."""

from cictm.networks.inference import FieldNetwork, Network, infer

__all__ = ["FieldNetwork", "Network", "infer"]
