"""Carrying other scans, label maps and points across with the transforms of a result."""

from cictm.applying.carrying import Applied, apply

__all__ = ["Applied", "apply"]
