"""Made-up scans and results, described with SimpleITK alone, and their way in and out of the scene."""

import json

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

FLIP = np.array([-1.0, -1.0, 1.0])  # between LPS and RAS


def obliqueGrid(size, spacing, angles, centre=(0, 0, 0)):
    """An empty image, turned by Euler angles, with its middle at `centre` (LPS mm)."""
    axes = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3))
    image = sitk.Image(size, sitk.sitkFloat32)
    image.SetSpacing(spacing)
    image.SetDirection(axes.ravel().tolist())
    image.SetOrigin((centre - axes @ ((np.array(size) - 1) / 2 * spacing)).tolist())
    return image


def pointsOf(grid):
    """[k, j, i, 3] in LPS mm."""
    layout = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *layout))


def onGrid(array, grid):
    image = sitk.GetImageFromArray(array)
    image.CopyInformation(grid)
    return image


def toRas(image):
    matrix = np.eye(4)
    matrix[:3, :3] = FLIP[:, None] * np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = FLIP * image.GetOrigin()
    return matrix


def matrixOf(volume):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def addUnsaved(image, name, kind=None):
    return slicer.util.addVolumeFromArray(sitk.GetArrayFromImage(image), toRas(image), name, kind)


def putUnder(node, angles, shift):
    """Give a node a new rigid parent. Returns that, and the same move as a SimpleITK transform (LPS)."""
    move = sitk.Euler3DTransform((0, 0, 0), *angles, shift)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = FLIP[:, None] * np.reshape(move.GetMatrix(), (3, 3)) * FLIP, FLIP * shift
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(parent, matrix)
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent, move


def follow(transformNode, points):
    """Where a node's FromParent direction takes [n, 3] points, in LPS mm."""
    transform = transformNode.GetTransformFromParent()
    return np.array([transform.TransformPoint(point * FLIP) for point in points]) * FLIP


FIXED_GRID = obliqueGrid((40, 36, 28), (2.0, 2.5, 3.0), (0.2, -0.1, 0.3))
MOVING_GRID = obliqueGrid((30, 44, 38), (3.0, 2.0, 2.2), (-0.3, 0.25, 0.1), (4, -3, 2))
LINEAR, SHIFT = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.1, 0.2, -0.3).GetMatrix(), (3, 3)) * 1.05, (3, -2, 1)
REPORT = {
    "format": 1,
    "verdict": "pass",
    "reasons": [],
    "affine_log_volume": 0.123,
    "quality": {"folded_voxels": 0, "folded_mm3": 0.0, "correlation": 0.98765, "displacement_max_mm": 4.0},
    "places": [
        {"kind": "mismatch", "point_lps": [5.0, -12.0, 8.0], "value": 18.2},
        {"kind": "larger", "point_lps": [18.0, 3.0, -4.0], "value": 3.04},
    ],
    "settings": {},
    "device": "cpu",
}


def _bend(points):
    """It depends on z alone and leaves z as it is, so subtracting it undoes it."""
    return np.sin(points[..., 2:] / 9) * (4, -3, 0)


def toMoving(points):
    """The made-up result's forward mapping, in LPS mm. `toFixed` is its exact inverse."""
    return (points + _bend(points)) @ LINEAR.T + SHIFT


def toFixed(points):
    bent = (points - SHIFT) @ np.linalg.inv(LINEAR).T
    return bent - _bend(bent)


def blob(grid, centre=(0, 0, 0), width=30):
    return onGrid((1000 * np.exp(-np.sum(((pointsOf(grid) - centre) / width) ** 2, axis=-1))).astype(np.int16), grid)


def madeUpImages():
    """A result whose brain is a ball of radius 25 mm, and whose maps rise towards the patient's left."""
    points, inMoving = pointsOf(FIXED_GRID), pointsOf(MOVING_GRID)
    brain = np.linalg.norm(points, axis=-1) < 25
    maps = {
        "log_jacobian": points[..., 0] * np.where(points[..., 0] > 0, 0.02, 0.015),
        "displacement": np.maximum(points[..., 0] + 18, 0) / 10,
        "mismatch": np.where(np.linalg.norm(points - REPORT["places"][0]["point_lps"], axis=-1) < 8, 20, 3),
    }
    return {name: onGrid(np.float32(np.where(brain, values, np.nan)), FIXED_GRID) for name, values in maps.items()} | {
        "warped": sitk.Cast(blob(FIXED_GRID, (6, 0, 0)), sitk.sitkFloat32) * 3,
        "fixed_mask": onGrid(brain.astype(np.uint8), FIXED_GRID),
        "moving_mask": onGrid((np.linalg.norm(toFixed(inMoving), axis=-1) < 25).astype(np.uint8), MOVING_GRID),
        "forward": onGrid(np.float32(_bend(points)), FIXED_GRID),
        "inverse": onGrid(np.float32(toFixed(inMoving) @ LINEAR.T + SHIFT - inMoving), MOVING_GRID),
        "grid": onGrid(np.float32(_bend(points)), FIXED_GRID),
    }


def writeAnswer(folder, **report):
    """The made-up result, as the worker hands it over."""
    folder.mkdir(exist_ok=True)
    images, affine = madeUpImages(), np.eye(4)
    for name, image in images.items():
        voxels = sitk.GetArrayFromImage(image)
        np.save(folder / f"{name}.npy", voxels * np.float32(FLIP) if voxels.ndim == 4 else voxels)
    affine[:3, :3], affine[:3, 3] = FLIP[:, None] * LINEAR * FLIP, FLIP * SHIFT
    matrices = {name: toRas(image).tolist() for name, image in images.items()}
    answer = {"images": matrices, "report": REPORT | report, "affine": affine.tolist()}
    (folder / "answer.json").write_text(json.dumps(answer))


def addSegmentation(name, **segments):
    """From 0-or-1 SimpleITK images, by segment name. Those that do not overlap share a layer."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    for title, image in segments.items():
        labels = addUnsaved(image, title, "vtkMRMLLabelMapVolumeNode")
        labels.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeLabels")
        assert slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labels, node)
        node.GetSegmentation().GetNthSegment(node.GetSegmentation().GetNumberOfSegments() - 1).SetName(title)
        slicer.mrmlScene.RemoveNode(labels)
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    return node


def segmentPoints(node, title):
    """[n, 3]: the voxels of a segment, in LPS mm, as Slicer itself reads them."""
    image, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    node.GetBinaryLabelmapRepresentation(node.GetSegmentation().GetSegmentIdBySegmentName(title), image)
    image.GetImageToWorldMatrix(matrix)
    voxels = np.asarray(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    toRas = slicer.util.arrayFromVTKMatrix(matrix)
    return ((np.argwhere(voxels)[:, ::-1] + image.GetExtent()[::2]) @ toRas[:3, :3].T + toRas[:3, 3]) * FLIP


def eraseLowest(node, slices):
    """Edit a node's first segment in the way that the Segment Editor does. Gives the number of voxels left."""
    image, segment = slicer.vtkOrientedImageData(), node.GetSegmentation().GetNthSegmentID(0)
    node.GetBinaryLabelmapRepresentation(segment, image)
    voxels = np.asarray(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    voxels[:slices] = 0
    slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(image, node, segment)
    return np.count_nonzero(voxels)


def ball(grid, centre, radius):
    return onGrid((np.linalg.norm(pointsOf(grid) - centre, axis=-1) < radius).astype(np.uint8), grid)
