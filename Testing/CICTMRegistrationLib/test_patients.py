"""A patient in the panel: the type of the pair, and a lesion that is found, shown, kept in the scene and exported."""

import numpy as np
import SimpleITK as sitk
import slicer

import cictm
import synthetic
from SlicerHost import scans


def test_the_pair_the_lesions_and_a_common_patient_reach_the_worker(module, pair, script, register, given):
    script()
    register()
    assert not given()["one_patient"]
    hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Doe")
    for volume in pair:
        hierarchy.CreateItem(hierarchy.CreateStudyItem(patient, "Study"), volume)
    module.pick("pairType", "Sequences of one patient (rigid)")
    module.pick("lesions", "None: match everything")
    register()
    assert given()["one_patient"]
    assert (given()["options"]["pair"], given()["options"]["lesions"]) == ("sequences", "none")


def test_a_lesion_is_named_outlined_and_exported_from_a_saved_scene(desktop, module, register, reopen, tmp_path):
    grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (8, 12, -10))
    module.click("template")
    module.pick("moving", scans.addUnsaved(synthetic.with_mass(grid), "Patient").GetName())
    module.pick("method", "Reshape roughly (network only)")
    register()
    assert "mL in the left frontal lobe" in module.text("reasons")
    excluded = reopen().node("moving_excluded")
    module.click("outlines")
    shown = [view.GetLabelVolumeID() for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")]
    assert shown.count(excluded.GetID()) == 3
    desktop.folder = tmp_path / "exported"
    desktop.folder.mkdir()
    module.run("export")
    exported = cictm.load(desktop.folder).moving_excluded
    assert exported[exported.TransformPhysicalPointToIndex(synthetic.MASS_CENTRE.tolist())] == 1
    assert sitk.GetArrayViewFromImage(exported).sum() == np.count_nonzero(slicer.util.arrayFromVolume(excluded))
