"""The output folder: replacing an earlier result whole, and nobody else's file."""

import io
import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cictm.errors import InputError
from cictm.files import outputs
from cictm.files.folder import REPORT
from cictm.files.whole import check_output, whole_files
from cictm.files.writing import write_image
from cictm.voxelwise.findings import CLUSTER_COLUMNS, Maps, Rows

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


def check_folder(folder: Path, names: Collection[str], inputs: Sequence[Path]) -> list[str]:
    """Refuse a folder in which files of these `names` cannot be written. Returns those of an earlier result in it."""
    earlier = []
    with suppress(InputError):
        listed = outputs.read_document(folder / REPORT, KIND, FORMAT).get("files", ())
        earlier = [REPORT, *(name for name in OF_THE_TEST + OF_THE_LABELS if name in listed)]
    for name in (REPORT, *names, *earlier):
        check_output(folder / name, inputs)
        if name not in earlier and os.path.lexists(folder / name):
            raise InputError(
                f"This would overwrite {str(folder / name)!r}, which is no result of cictm morphometry; "
                "choose another output folder."
            )
    return earlier


def save(folder: Path, files: Mapping[str, bytes], report: dict[str, Any], inputs: Sequence[Path]) -> None:
    """The report comes last, and lists the `files`."""
    contents = {**files, REPORT: json.dumps(report, indent=2, allow_nan=False).encode() + b"\n"}
    with outputs.claimed(folder, REPORT, ()):
        earlier = check_folder(folder, files, inputs)
        with whole_files([folder / name for name in contents]) as opened:
            for file, content in zip(opened, contents.values(), strict=True):
                file.write(content)
        for name in set(earlier) - contents.keys():
            (folder / name).unlink(missing_ok=True)


def _table(columns: Sequence[str], rows: Rows) -> bytes:
    return outputs.as_csv(columns, rows).encode(errors="backslashreplace")
