"""The files of one change result. Checking a folder loads no torch, so that a refusal comes at once."""

from collections.abc import Sequence
from pathlib import Path

from cictm.io import output_dir
from cictm.io.atomic import REPORT
from cictm.io.result_folder import PAGE

KIND = "change"
FORMAT = 1
IMAGES = ("log_jacobian", "before_halfway", "after_halfway", "tissue", "regions")
TRANSFORMS = ("to_before.tfm", "to_after.tfm")
FILES = (*(f"{name}.nii.gz" for name in IMAGES), *TRANSFORMS, PAGE, REPORT)


def destination(folder: Path, inputs: Sequence[Path]) -> output_dir.Destination:
    """Where a change result is saved."""
    return output_dir.Destination(
        folder, REPORT, "a result of cictm change", output_dir.files_if_kind(KIND, FILES), inputs
    )


def check_destination(folder: Path, inputs: Sequence[Path]) -> None:
    """Refuse a folder that cannot be written, or where the result would replace an input or somebody else's file."""
    destination(folder, inputs).check(FILES)
