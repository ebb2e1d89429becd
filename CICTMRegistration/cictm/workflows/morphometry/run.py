"""`cictm.morphometry`: where in the brain volume goes with a column of the cohort's table."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.io import itk
from cictm.io.images import Source, path_of
from cictm.io.paths import as_path
from cictm.runtime import threads as thread_owner
from cictm.workflows.batch.layout import FIXED, FIXED_MASK
from cictm.workflows.cohort.store import Cohort
from cictm.workflows.morphometry import figures, findings, permutation, saving
from cictm.workflows.morphometry import report as reporting
from cictm.workflows.morphometry.findings import Maps, Rows
from cictm.workflows.morphometry.options import FWHM_MM, PERMUTATIONS, VOXEL_MM, Names, Options, listed
from cictm.workflows.morphometry.parallel import for_each
from cictm.workflows.morphometry.regions import Regions
from cictm.workflows.morphometry.selection import Sample
from cictm.workflows.morphometry.smoothing import Smoother, read_file, read_map

Progress = Callable[[str, int, int], None]  # what is counted (maps, then voxels), how many are done, and of how many


@dataclass(frozen=True)
class Morphometry:
    """What `cictm.morphometry` returns: the content of report.json, and the rows of clusters.csv and volumes.csv.

    `maps` are effect, t, p_corrected and mask, as in their files; there are none without an effect.
    """

    report: dict[str, Any]
    clusters: Rows = field(default_factory=list, repr=False)
    volumes: Rows = field(default_factory=list, repr=False)
    maps: dict[str, sitk.Image] = field(default_factory=dict, repr=False)


def morphometry(
    cohort: Cohort | str | os.PathLike[str],
    effect: str | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    covariates: Names = (),
    labels: Source | None = None,
    groups: Names = (),
    categorical: Names = (),
    site: bool = True,
    absolute: bool = False,
    fwhm: float = FWHM_MM,
    voxel_size: float = VOXEL_MM,
    permutations: int = PERMUTATIONS,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Morphometry:
    """Test at each voxel whether local volume goes with `effect`, corrected for the whole brain by permutation.

    Args:
        cohort: A result of `cictm.cohort`, or its folder. Its table and summary.csv are read as they are now.
        effect: The column to test: numbers, or two groups. Without one, only the `labels` are measured.
        output: A folder to write the maps, the tables, the figure and the report to.
        covariates: Columns to adjust for, as a list or with commas.
        labels: A label map or .seg.nrrd on any grid in the fixed image's world, for each scan's regional volumes.
        groups: Two groups of the effect, to test the first minus the second. Scans in other groups are left out.
        categorical: Columns whose numbers are codes for groups. Site and sex always are.
        site: Whether site, if there are several, is a covariate, and permutations stay within each.
        absolute: Include the affine, and so brain size, in the maps. Regional volumes always do.
        fwhm: Of the Gaussian smoothing within the brain, in mm.
        voxel_size: About how far apart the tested voxels are, in mm.
        permutations: How many are drawn from the `seed`, and as many sign flips.
        threads: CPU threads; by default as many as torch uses. They do not change the result.
        progress: Called now and then with "maps" or "voxels", how many are done, and of how many.

    Raises:
        InputError: With one line that says what is refused, and why.
    """
    names = listed(covariates), listed(groups), listed(categorical)
    options = Options(effect or "", *names, site, absolute, fwhm, voxel_size, permutations, seed, threads)
    if not effect and labels is None:
        raise InputError("Name a column to test in --effect, or give --labels for regional volumes.")
    folder, inputs = None if output is None else as_path(output), list(filter(None, [path_of(labels)]))
    files = [*saving.OF_THE_TEST * bool(effect), *saving.OF_THE_LABELS * (labels is not None)]
    if folder:
        saving.check_folder(folder, files, inputs)
    study = Cohort.read(cohort.folder if isinstance(cohort, Cohort) else as_path(cohort))
    sample, progress = Sample.of(study, options), progress or (lambda things, done, total: None)
    draws = permutation.draw_permutations(sample.model, permutations, seed) if sample.model else None
    with thread_owner.limited_to(threads):
        fixed, mask = (read_file(study.folder / name, "run cictm cohort again") for name in (FIXED, FIXED_MASK))
        regions, smoother = None if labels is None else Regions(labels, mask), Smoother(mask, fwhm, voxel_size)
        values, volumes = measure(sample, mask.grid, smoother, regions, absolute, progress)
        maps, clusters, test = None, [], None
        if sample.model and draws:
            statistics = permutation.infer(values, sample.model, draws, partial(progress, "voxels"))
            maps = Maps.of(statistics, smoother)
            clusters = findings.clusters(maps, regions)
            test = reporting.of_the_test(sample.model, options, maps, statistics, len(clusters))
        report = reporting.report(sample, options, test, regions, files)
        rows = findings.volume_rows(sample, regions, volumes) if regions else []
        if folder:
            contents = saving.of_the_labels(rows, figures.of_labels(regions, fixed, mask)) if regions else {}
            if maps:
                picture = figures.of_effect(maps, fixed, report["test"]["title"], report["test"]["units"])
                contents |= saving.of_the_test(maps, clusters, picture)
            saving.save(folder, contents, report, inputs)
    images = {name: itk.to_image(voxels, smoother.grid) for name, voxels in (maps.stored() if maps else {}).items()}
    return Morphometry(report, clusters, rows, images)


def measure(
    sample: Sample, grid: Grid, smoother: Smoother, regions: Regions | None, absolute: bool, progress: Progress
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Read each map, which is on `grid`, once and keep only what is needed.

    Returns the model's scans as float32 [scan, voxel] log volume ratios, and by name each usable scan's volumes.
    """
    scans = sample.usable if regions else sample.used
    rows = {scan.entry.name: row for row, scan in enumerate(sample.used)} if sample.model else {}
    values, volumes = np.empty((len(rows), smoother.inside.sum()), np.float32), {}

    def take(index: int) -> None:
        scan = scans[index]
        voxels, name, affine = read_map(scan, grid), scan.entry.name, scan.report["affine_log_volume"]
        if name in rows:
            values[rows[name]] = smoother(voxels) + (affine if absolute else 0)
        if regions:
            volumes[name] = regions.volumes(voxels, affine)

    for_each(take, range(len(scans)), lambda done: progress("maps", done, len(scans)))
    return values, volumes
