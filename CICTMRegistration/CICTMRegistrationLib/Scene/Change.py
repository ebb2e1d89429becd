"""One patient's change between two dates, in the scene. Its volumes lie in the halfway space, not on either scan."""

import json
from typing import Any

import slicer
from slicer.i18n import tr as _

from cictm.workflows.longitudinal.folder import FORMAT
from cictm.workflows.longitudinal.report_rows import PART, rows_of
from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Figures, Folders, Overlays, Spaces, Views
from CICTMRegistrationLib.Scene.Images import Image, addVolume, windowOf
from CICTMRegistrationLib.Scene.Inputs import ROLES, Choices
from CICTMRegistrationLib.Scene.Result import reference

REPORT = "CICTM.Change"  # the library's report, as JSON. Releases that know only registrations pass over it
LAYERS = {"map": ("after", "change"), "visits": ("before", "after"), "regions": ("after", "regions")}  # lower, upper


def titles() -> tuple[str, str, str]:
    """Of the columns of `rows_of`."""
    return _("Region"), _("Change in volume"), _("Rescan error")


class Change:
    """The `anchor` is the table of figures. It carries the report and refers to the other nodes, as a `Result`'s."""

    def __init__(self, anchor: Any) -> None:
        self.anchor = anchor
        self.report: dict[str, Any] = json.loads(anchor.GetAttribute(REPORT))

    @classmethod
    def all(cls) -> list["Change"]:
        """Those in the scene, oldest first. A clone of an anchor has its attributes, but refers to nothing."""
        found = [cls(node) for node in slicer.util.getNodesByClass("vtkMRMLTableNode") if node.GetAttribute(REPORT)]
        return [each for each in found if each.report["format"] == FORMAT and any(map(each.node, ("fixed", "after")))]

    @classmethod
    def add(cls, images: dict[str, Image], report: dict[str, Any], choices: Choices) -> "Change":
        """Make nodes of a job's `images` and its report, in a new folder. After a `fail` there is no map."""
        remarks = [(_("Verdict"), Figures.verdict(report)), *((_("Reason"), reason) for reason in report["reasons"])]
        remarks += [(_("Note"), note) for note in (*report["notes"], report["rescan_basis"], Figures.notice())]
        table = Figures.addRows(_("CICTM change"), titles(), [*rows_of(report), *((*row, "") for row in remarks)])
        table.SetAttribute(REPORT, json.dumps(report))
        scans = {role: node for role in ROLES if slicer.mrmlScene.IsNodePresent(node := getattr(choices, role))}
        names = {"before": choices.fixed.GetName(), "after": choices.moving.GetName()}
        Folders.start(_("CICTM: change from {before} to {after}").format(**names), table, list(scans.values()))

        window, after = windowOf(scans.get("fixed")), _("CICTM later scan, halfway")
        made = {"before": addVolume(images["before"], _("CICTM earlier scan, halfway"), window=window)}
        if "change" in images:
            made["after"] = Overlays.addScan(after, images["after"], images["change"], images["before"], window)
            made["change"] = Overlays.addChange(images["change"])
        else:
            made["after"] = addVolume(images["after"], after)
        if "regions" in images:
            # All changes in a scene share one colour table, so its names must hold for each.
            regions = {region["label"]: region["name"].removesuffix(PART) for region in report["regions"]}
            made["regions"] = Overlays.addRegions(images["regions"], regions)
        for node in made.values():
            Spaces.mark(node, made["before"])
            Folders.join(table, node)
        for role, node in (scans | made).items():
            table.SetNodeReferenceID(reference(role), node.GetID())
        return cls(table)

    def node(self, role: str) -> Any:
        """A scan (fixed, moving) or a volume of `LAYERS`; None if it was deleted or never made."""
        return self.anchor.GetNodeReference(reference(role))

    def has(self, view: str) -> bool:
        """Whether one of `LAYERS` can be shown."""
        return all(map(self.node, LAYERS[view]))

    def show(self, view: str, opacity: float, fit: bool) -> None:
        """Put a view that it `has` in the slice views. Raises `Refusal` if its layers would not lie on each other."""
        lower, upper = map(self.node, LAYERS[view])
        if lower.GetParentTransformNode() is not upper.GetParentTransformNode():
            raise Refusal(_("A volume of this view has been put under a transform. Take it out in the Data module."))
        if view == "regions":
            Views.showLayers(lower, label=upper, fit=fit)
        else:
            Views.showLayers(lower, upper, opacity, fit=fit)
