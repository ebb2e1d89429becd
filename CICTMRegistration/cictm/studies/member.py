"""What a worker does for one scan of a cohort."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cictm import colours
from cictm.errors import InputError
from cictm.files import folder as result_folder
from cictm.files import outputs
from cictm.files.whole import remove
from cictm.listing import Entry
from cictm.results import Registration
from cictm.results.computed import Computed
from cictm.results.picture import Planes, Scale, jpeg
from cictm.studies.places import PREVIEW, PROBLEM, STAMP
from cictm.studies.recipe import Recipe, fingerprint, read_entry


@dataclass(frozen=True)
class MemberTask:
    """`omitted` are the files that the user does not want."""

    recipe: Recipe
    made_with: dict[str, Any]
    omitted: list[str]

    def __call__(self, job: tuple[Entry, Path, str]) -> bool:
        """Register a scan into its folder, unless that holds the result already. True if it did.

        The job ends in the scan's `stamp_of`.
        """
        entry, folder, stamp = job
        moving = read_entry(entry)
        scan = fingerprint(moving)
        with outputs.claimed(folder, result_folder.REPORT, (), wait=True):
            earlier = result_folder.read_report(folder)
            if earlier and "made_with" not in earlier:
                raise InputError("Its folder holds a result that is not this cohort's; move that elsewhere.")
            is_same = earlier and (earlier["made_with"], earlier["scan_sha256"]) == (self.made_with, scan)
            is_new = not (is_same and self.has_all(folder))
            if is_new:
                omitted = [name for name in self.omitted if not (earlier and is_same) or name in earlier["omitted"]]
                computed = self.recipe.register(moving, self.made_with)
                result = Registration(computed.alignment.solved.transforms, computed)
                result.report.update(made_with=self.made_with, scan_sha256=scan, omitted=omitted)
                with result_folder.destination(folder, companions=(PREVIEW, STAMP)).replacing() as staging:
                    result.stage(staging)
                    outputs.stage(staging, {PREVIEW: _preview(computed)})
            outputs.write_text(folder / STAMP, stamp)
            remove(folder / PROBLEM)
        return is_new

    def has_all(self, folder: Path) -> bool:
        """Whether a scan's folder has every wanted file, made in this way. The scan may have changed."""
        report = result_folder.read_report(folder)
        if report is None or report.get("made_with") != self.made_with or set(report["omitted"]) - set(self.omitted):
            return False
        return result_folder.is_whole(folder, report) and (folder / PREVIEW).exists()


def _preview(computed: Computed) -> bytes:
    """The warped scan with the fixed brain's outline, above the log-Jacobian, each in three planes."""
    review = computed.review
    planes = Planes(review.fixed.pose.matrix, review.registered)
    brain = planes.values(review.fixed.mask.on) > 0.5
    warped = planes.marked(partial(review.forward.pull, computed.scans[1]), brain & ~ndimage.binary_erosion(brain))
    volume = planes.coloured(review.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, ""))
    return jpeg(np.vstack([planes.in_a_row(pixels) for pixels in (warped, volume)]))
