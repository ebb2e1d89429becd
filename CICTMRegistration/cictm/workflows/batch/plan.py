"""A study's scans and options, checked before any work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cictm.errors import InputError
from cictm.io.atomic import check_inputs
from cictm.io.images import path_of
from cictm.io.paths import as_path
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.options import Device, Method, RegistrationOptions, kind_of_weights
from cictm.workflows.batch.layout import by_place
from cictm.workflows.batch.recipe import BatchRecipe

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Plan:
    """`entries` are in the table's order, `by_place`. Paths are absolute, since workers run elsewhere."""

    source: Path
    entries: dict[str, ScanRecord]
    settings: RegistrationOptions
    weights: Path | None
    initial: Path | None

    @staticmethod
    def of(
        scans: File,
        method: Method,
        smoothness: float,
        weights: File | None,
        device: Device,
        threads: int | None,
        initial: File | None,
        mask: File | None,
        exclude: File | None,
    ) -> "Plan":
        """From the options of `cictm.cohort`. The `mask` and `exclude` serve the rows that name none."""
        settings = RegistrationOptions(
            method, smoothness, kind_of_weights(weights), device, threads, initial is not None
        )
        source = as_path(scans).absolute()
        entries = by_place(
            replace(entry, mask=entry.mask or _file(mask), exclude=entry.exclude or _file(exclude))
            for entry in read_scan_table(source)
        )
        own = _file(weights) if settings.weights == "file" else None
        return Plan(source, entries, replace(settings, threads=None), own, _file(initial))

    def recipe(self, fixed: File, mask: File | None = None, exclude: File | None = None) -> BatchRecipe:
        """For this `fixed` image, with its masks."""
        image = _file(fixed)
        if image is None:
            raise InputError("The fixed scan of a study must be a file, or mni152.")
        return BatchRecipe(self.settings, self.weights, self.initial, image, _file(mask), _file(exclude))

    def check_apart(self, written: Sequence[Path], *others: Path | None) -> None:
        """Refuse to write files or folders that are, or hold, one of the plan's inputs or of the `others`."""
        inputs = [self.source, *others, self.weights, self.initial]
        inputs += [
            path for each in self.entries.values() for path in (each.image, each.mask, each.exclude, each.labels)
        ]
        check_inputs(written, filter(None, inputs))


def _file(given: File | None) -> Path | None:
    path = path_of(given)
    return path and path.absolute()
