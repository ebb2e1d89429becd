"""The names under which the tests of interrupted saving know `report.destination`."""

from pathlib import Path

from cictm.io import output_dir
from cictm.workflows.morphometry import report as findings

OF_THE_LABELS = findings.LABEL_FILES


def save(folder: Path, files: dict[str, bytes], report: dict, inputs: list[Path]) -> None:
    """Replace an earlier result by these `files` and the report, which lists them."""
    findings.destination(folder, inputs).write({**files, "report.json": output_dir.as_json(report)})
