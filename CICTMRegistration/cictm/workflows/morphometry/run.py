"""`cictm.morphometry`: where in the brain volume goes with a column of the cohort's table."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.io import itk, output_dir
from cictm.io.atomic import REPORT
from cictm.io.images import Source, path_of
from cictm.io.paths import as_path
from cictm.runtime import threads as thread_owner
from cictm.workflows.batch.tasks import map_in_threads
from cictm.workflows.cohort.store import FIXED, FIXED_MASK, Cohort
from cictm.workflows.morphometry import figures
from cictm.workflows.morphometry import report as reporting
from cictm.workflows.morphometry.options import FWHM_MM, PERMUTATIONS, VOXEL_MM, MorphometryOptions, Names, listed
from cictm.workflows.morphometry.permutation_glm import draw_permutations, permutation_test
from cictm.workflows.morphometry.regions import Atlas
from cictm.workflows.morphometry.report import Maps, Rows
from cictm.workflows.morphometry.selection import Registered, Sample, select_sample
from cictm.workflows.morphometry.smoothing import Smoother, read_file, read_map

Progress = Callable[[str, int, int], None]  # what is counted (maps, then voxels), how many are done, and of how many


@dataclass(frozen=True)
class Morphometry:
    """An analysis of a cohort: the content of report.json, and the rows of clusters.csv and volumes.csv.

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
    """Tensor-based morphometry: a GLM of log-Jacobians at each voxel, with FWE correction by permutation.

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
    options = MorphometryOptions(
        effect=effect or "",
        covariates=listed(covariates),
        groups=listed(groups),
        categorical=listed(categorical),
        site=site,
        absolute=absolute,
        fwhm=fwhm,
        voxel_size=voxel_size,
        permutations=permutations,
        seed=seed,
        threads=threads,
    )
    if not effect and labels is None:
        raise InputError("Name a column to test in --effect, or give --labels for regional volumes.")
    progress = progress or (lambda things, done, total: None)
    files = list(reporting.TEST_FILES) if effect else []
    if labels is not None:
        files += reporting.LABEL_FILES
    inputs = list(filter(None, [path_of(labels)]))
    destination = None if output is None else reporting.destination(as_path(output), inputs)
    if destination:
        destination.check(files)
    study = Cohort.read(cohort.folder if isinstance(cohort, Cohort) else as_path(cohort))
    sample = select_sample(study, options)
    draws = draw_permutations(sample.design, permutations, seed) if sample.design else None
    with thread_owner.limited_to(threads):
        fixed, mask = (read_file(study.folder / name, "run cictm cohort again") for name in (FIXED, FIXED_MASK))
        regions = None if labels is None else Atlas(labels, mask)
        smoother = Smoother(mask, fwhm, voxel_size)
        values, volumes = measure(sample, mask.grid, smoother, regions, absolute, progress)
        maps = test = None
        clusters = []
        if sample.design and draws:
            statistics = permutation_test(values, sample.design, draws, partial(progress, "voxels"))
            maps = Maps.from_statistics(statistics, smoother)
            clusters = reporting.cluster_rows(maps, regions)
            test = reporting.describe_test(sample.design, options, maps, statistics, len(clusters))
        report = reporting.build_report(sample, options, test, regions, files)
        rows = reporting.volume_rows(sample, regions, volumes) if regions else []
        if destination:
            contents: dict[str, str | bytes] = {REPORT: output_dir.as_json(report)}
            if regions:
                contents[reporting.VOLUMES] = output_dir.as_csv(list(rows[0]), rows)
                contents[reporting.LABELS] = figures.labels_png(regions, fixed, mask)
            if maps and test:
                contents |= maps.files()
                contents[reporting.CLUSTERS] = output_dir.as_csv(reporting.CLUSTER_COLUMNS, clusters)
                contents[reporting.FIGURE] = figures.effect_png(maps, fixed, test["title"], test["units"])
            destination.write(contents)
    images = {name: itk.to_image(voxels, smoother.grid) for name, voxels in maps.stored().items()} if maps else {}
    return Morphometry(report, clusters, rows, images)


def measure(
    sample: Sample, grid: Grid, smoother: Smoother, regions: Atlas | None, absolute: bool, progress: Progress
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Read each map, which is on `grid`, once and keep only what is needed.

    Returns the design's scans as float32 [scan, voxel] log volume ratios, and by name each usable scan's volumes.
    """
    scans = sample.usable if regions else sample.used
    rows = {scan.entry.name: row for row, scan in enumerate(sample.used)} if sample.design else {}
    values = np.empty((len(rows), smoother.inside.sum()), np.float32)
    volumes = {}

    def take(scan: Registered) -> None:
        voxels = read_map(scan, grid)
        name = scan.entry.name
        affine = scan.report["affine_log_volume"]
        if name in rows:
            values[rows[name]] = smoother(voxels) + (affine if absolute else 0)
        if regions:
            volumes[name] = regions.volumes(voxels, affine)

    progress("maps", 0, len(scans))
    with threadpool_limits(1, user_api="blas"):
        map_in_threads(take, scans, partial(progress, "maps"))
    return values, volumes
