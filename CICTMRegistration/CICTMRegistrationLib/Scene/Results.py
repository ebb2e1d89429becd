"""Adding a new result to the scene."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from cictm.io.result_folder import EXTRA_IMAGES
from CICTMRegistrationLib.Scene import Figures, Folders, Overlays
from CICTMRegistrationLib.Scene.Images import Image, windowOf
from CICTMRegistrationLib.Scene.Inputs import Choices
from CICTMRegistrationLib.Scene.Result import (
    FORMAT,
    PAGE,
    RECORD,
    REPORT,
    TRANSFORMS,
    VOLUMES,
    Result,
    fingerprint,
    reference,
)
from CICTMRegistrationLib.Scene.Transforms import addTransform


def add(
    images: dict[str, Image], answer: dict[str, Any], choices: Choices, scans: dict[str, Image], checked: Any = None
) -> Result:
    """Make nodes of a job's `images` and `answer`, in world coordinates, in a new folder.

    `scans` are as the worker got them. `checked` is the transform that was tested, if this is no registration.
    """
    scene, report = slicer.mrmlScene, answer["report"]
    record = {
        "format": FORMAT,
        "affine": answer["affine"],
        "scans": {role: scan.grid.footprint() for role, scan in scans.items()},
        "fingerprints": {
            role: fingerprint(images[role]) for role in TRANSFORMS + VOLUMES + EXTRA_IMAGES if role in images
        },
    }
    table = Figures.addTable(report)
    table.SetAttribute(RECORD, json.dumps(record))
    table.SetAttribute(REPORT, json.dumps(report))
    table.SetAttribute(PAGE, answer.get("page"))
    given = {"moving": choices.moving, "fixed": choices.fixed, "checked": checked}
    present = {role: node for role, node in given.items() if node and scene.IsNodePresent(node)}
    for role, node in present.items():
        table.SetNodeReferenceID(reference(role), node.GetID())

    if checked is None:
        title = _("CICTM: {moving} to {fixed}").format(moving=choices.moving.GetName(), fixed=choices.fixed.GetName())
    else:
        title = _("CICTM: check of {transform}").format(transform=checked.GetName())
    Folders.start(title, table, [present[role] for role in ("moving", "fixed") if role in present])

    result = Result(table)
    if checked is None:
        for role, affine, name in (
            ("forward", result.affine, _("CICTM moving to fixed")),
            ("inverse", np.linalg.inv(result.affine), _("CICTM fixed to moving")),
        ):
            result.add(addTransform(affine, images.pop(role, None), name), role)
    window = windowOf(present.get("fixed"))
    addScan = partial(Overlays.addScan, registered=images["displacement"], fixed=scans["fixed"], fixedWindow=window)
    hidesChange = report.get("same_person") and report["reshaped"]
    warpedName = _("CICTM warped (reshaped, not to be measured on)") if hidesChange else _("CICTM warped")
    makers: dict[str, Callable[[Image], Any]] = {
        "warped": partial(addScan, warpedName),
        "rigid": partial(addScan, _("CICTM moved and turned only")),
        "difference": Overlays.addDifference,
        "displacement": Overlays.addDisplacement,
        "log_jacobian": lambda image: Overlays.addLogJacobian(image, report["affine_log_volume"]),
        "mismatch": Overlays.addMismatch,
        "folds": Overlays.addFolds,
        "grid": Overlays.addGrid,
        "fixed_mask": lambda image: Overlays.addMask(image, _("CICTM fixed brain mask")),
        "moving_mask": lambda image: Overlays.addMask(image, _("CICTM moving brain mask")),
    }
    for role, make in makers.items():
        if role in images:
            result.add(make(images.pop(role)), role, on="moving" if role == "moving_mask" else "fixed")
    return result
