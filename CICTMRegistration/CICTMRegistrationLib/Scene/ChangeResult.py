"""A longitudinal change between two visits, in the scene. Its volumes lie in the halfway space, not on either scan."""

import json
from typing import Any

from slicer.i18n import tr as _

from cictm.qc.schema import ChangeReport
from cictm.workflows.longitudinal.folder import FORMAT
from cictm.workflows.longitudinal.report_rows import PART
from CICTMRegistrationLib.Scene import Overlays, ReportText, Spaces, Views
from CICTMRegistrationLib.Scene.Images import Image, addVolume, windowOf
from CICTMRegistrationLib.Scene.Inputs import Choices
from CICTMRegistrationLib.Scene.Result import Result, addTable, underTransformError

_LAYERS = {"map": ("after", "change"), "visits": ("before", "after"), "regions": ("after", "regions")}  # lower, upper


class ChangeResult(Result[ChangeReport]):
    """One patient's change in volume. The fixed scan is the earlier one."""

    REPORT_ATTRIBUTE = "CICTM.Change"

    @classmethod
    def create(cls, images: dict[str, Image], report: ChangeReport, choices: Choices) -> "ChangeResult":
        """Make nodes of a job's `images` and its report, in a new folder. After a `fail` there is no map."""
        table = addTable(_("CICTM change"), ReportText.changeTitles(), ReportText.changeRows(report))
        table.SetAttribute(cls.REPORT_ATTRIBUTE, json.dumps(report))
        result = cls(table)
        names = {"before": choices.fixed.GetName(), "after": choices.moving.GetName()}
        title = _("CICTM: change from {before} to {after}").format(**names)
        result._startFolder(title, {"moving": choices.moving, "fixed": choices.fixed})

        window = windowOf(result.node("fixed"))
        laterName = _("CICTM later scan, halfway")
        made: dict[str, Any] = {"before": addVolume(images["before"], _("CICTM earlier scan, halfway"), window=window)}
        if "change" in images:
            made["after"] = Overlays.addScan(laterName, images["after"], images["change"], images["before"], window)
            made["change"] = Overlays.addChange(images["change"])
        else:
            made["after"] = addVolume(images["after"], laterName)
        if "regions" in images:
            # All changes in a scene share one colour table, so its names must hold for each.
            regions = {region["label"]: region["name"].removesuffix(PART) for region in report["regions"]}
            made["regions"] = Overlays.addRegions(images["regions"], regions)
        for role, node in made.items():
            Spaces.mark(node, made["before"])
            result._adopt(node, role)
        return result

    def has(self, view: str) -> bool:
        """Whether both volumes of a view (map, visits or regions) are in the scene."""
        return all(map(self.node, _LAYERS[view]))

    def show(self, view: str, opacity: float, fit: bool) -> None:
        """Put a view that it `has` in the slice views. Raises `UserError` if its layers would not lie on each other."""
        lower, upper = map(self.node, _LAYERS[view])
        if lower.GetParentTransformNode() is not upper.GetParentTransformNode():
            raise underTransformError()
        if view == "regions":
            Views.showLayers(lower, label=upper, fit=fit)
        else:
            Views.showLayers(lower, upper, opacity, fit=fit)

    def _isUsable(self) -> bool:
        return self.report["format"] == FORMAT and any(map(self.node, ("fixed", "after")))
