"""Replaced by `log`."""

from cictm.runtime.log import suppress_stderr

__all__ = ["suppress_stderr"]
