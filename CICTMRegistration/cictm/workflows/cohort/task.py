"""What a worker does for one scan of a cohort."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cictm.errors import InputError
from cictm.io import output_dir, result_folder
from cictm.io.atomic import remove
from cictm.io.scan_table.record import ScanRecord
from cictm.reporting import colours
from cictm.reporting.slices import Planes, Scale, jpeg
from cictm.workflows.batch.layout import PREVIEW, PROBLEM, STAMP
from cictm.workflows.batch.recipe import BatchRecipe, fingerprint, read_entry
from cictm.workflows.registration_outputs import RegistrationOutputs
from cictm.workflows.result import Registration


@dataclass(frozen=True)
class MemberTask:
    """`omitted` are the files that the user does not want."""

    recipe: BatchRecipe
    made_with: dict[str, Any]
    omitted: list[str]

    def __call__(self, job: tuple[ScanRecord, Path, str]) -> bool:
        """Register a scan into its folder, unless that holds the result already. True if it did.

        The job ends in the scan's `stamp_of`.
        """
        entry, folder, stamp = job
        moving = read_entry(entry)
        scan = fingerprint(moving)
        with output_dir.lock_output_dir(folder, result_folder.REPORT, (), wait=True):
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
                    output_dir.stage(staging, {PREVIEW: _preview(computed)})
            output_dir.write_text(folder / STAMP, stamp)
            remove(folder / PROBLEM)
        return is_new

    def has_all(self, folder: Path) -> bool:
        """Whether a scan's folder has every wanted file, made in this way. The scan may have changed."""
        report = result_folder.read_report(folder)
        if report is None or report.get("made_with") != self.made_with or set(report["omitted"]) - set(self.omitted):
            return False
        return result_folder.is_complete(folder, report) and (folder / PREVIEW).exists()


def _preview(computed: RegistrationOutputs) -> bytes:
    """The warped scan with the fixed brain's outline, above the log-Jacobian, each in three planes."""
    deformation_qc = computed.deformation_qc
    planes = Planes(deformation_qc.fixed.mni_affine.matrix, deformation_qc.registered)
    brain = planes.values(deformation_qc.fixed.mask.resample) > 0.5
    warped = planes.marked(
        partial(deformation_qc.forward.warp, computed.scans[1]), brain & ~ndimage.binary_erosion(brain)
    )
    volume = planes.coloured(deformation_qc.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, ""))
    return jpeg(np.vstack([planes.in_a_row(pixels) for pixels in (warped, volume)]))
