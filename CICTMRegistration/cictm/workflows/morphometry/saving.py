"""The output folder: replacing an earlier result whole, and nobody else's file."""

import io
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cictm.io import output_dir
from cictm.io.atomic import REPORT
from cictm.io.image_writing import write_image
from cictm.workflows.morphometry.findings import CLUSTER_COLUMNS, Maps, Rows

KIND, FORMAT = "morphometry", 1
IMAGES = {name: f"{name}.nii.gz" for name in Maps._fields}
CLUSTERS, FIGURE, VOLUMES, LABELS = "clusters.csv", "figure.png", "volumes.csv", "labels.png"
OF_THE_TEST, OF_THE_LABELS = (*IMAGES.values(), CLUSTERS, FIGURE), (VOLUMES, LABELS)


def of_the_test(maps: Maps, clusters: Rows, picture: bytes) -> dict[str, bytes]:
    """The content of those files."""
    contents = {CLUSTERS: _table(CLUSTER_COLUMNS, clusters), FIGURE: picture}
    for name, voxels in maps.stored().items():
        write_image(voxels, maps.mask.grid, content := io.BytesIO(), IMAGES[name])
        contents[IMAGES[name]] = content.getvalue()
    return contents


def of_the_labels(rows: Rows, picture: bytes) -> dict[str, bytes]:
    """The same for the regional volumes."""
    return {VOLUMES: _table(list(rows[0]), rows), LABELS: picture}


def check_folder(folder: Path, names: Collection[str], inputs: Sequence[Path]) -> None:
    """Refuse a folder in which files of these `names` cannot be written."""
    _destination(folder, inputs).check(names)


def save(folder: Path, files: Mapping[str, bytes], report: dict[str, Any], inputs: Sequence[Path]) -> None:
    """Replace an earlier result by these `files` and the report, which lists them."""
    _destination(folder, inputs).write({**files, REPORT: output_dir.as_json(report)})


def _destination(folder: Path, inputs: Sequence[Path]) -> output_dir.Destination:
    return output_dir.Destination(folder, REPORT, "a result of cictm morphometry", _files_of, inputs)


def _files_of(report: dict[str, Any]) -> list[str]:
    if (report.get("kind"), report.get("format")) != (KIND, FORMAT):
        return []
    return [REPORT, *(name for name in OF_THE_TEST + OF_THE_LABELS if name in report.get("files", ()))]


def _table(columns: Sequence[str], rows: Rows) -> bytes:
    return output_dir.as_csv(columns, rows).encode(errors="backslashreplace")
