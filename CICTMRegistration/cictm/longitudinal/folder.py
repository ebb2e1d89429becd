"""The files of one change result. Checking a folder loads no torch, so that a refusal comes at once."""

from collections.abc import Sequence
from pathlib import Path

from cictm.files.folder import PAGE, REPORT, check_destination_of

KIND, FORMAT = "change", 1
IMAGES = ("log_jacobian", "before_halfway", "after_halfway", "tissue", "regions")
FILES = (*(f"{name}.nii.gz" for name in IMAGES), "to_before.tfm", "to_after.tfm", PAGE, REPORT)


def check_destination(folder: Path, inputs: Sequence[Path]) -> None:
    """Refuse a folder that cannot be written, or where the result would replace an input or somebody else's file."""
    check_destination_of(KIND, "a result of cictm change", folder, FILES, inputs)
