"""The name under which `figures` knows the maps."""

from cictm.workflows.morphometry.report import Maps

__all__ = ["Maps"]
