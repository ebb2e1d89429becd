"""Replaced by `halfway_space`."""

from cictm.workflows.longitudinal.halfway_space import RegisteredVisits

Matched = RegisteredVisits
