"""Keeps the tests of interrupted saving importable until they follow `cictm.workflows.cohort.run`."""
