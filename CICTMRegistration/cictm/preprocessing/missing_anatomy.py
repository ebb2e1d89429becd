"""Parts of a brain that a scan lacks inside its field of view, as after reslicing a slab or defacing.

Left black, such a part would be matched as if it were atrophy.
"""

import numpy as np
from scipy import ndimage, spatial

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import CUT_AREA_MM2
from cictm.geometry.volume import Volume
from cictm.preprocessing.mni_template import mni_template

_DEPTH_MM = 10  # no brain's outline strays further than this inside the affinely registered template's
_SMALLEST_GAP_MM3 = 2000
_REACH_MM = 28  # from the deep part of a gap to beyond the template's outline

_FACETS_TRIED = 12
_SECTION_PIXEL_MM = 2
_SECTION_PIXELS = 160
# The cross-section just under a flat face, as a share of that four times as deep. Under a dome it is a quarter.
_FLAT = 0.57


def find_missing_anatomy(envelope: Volume, mni_affine: np.ndarray, tissue: Volume) -> Volume | None:
    """An image on the grid of `tissue` that is 1 where the brain is missing, or None if it is whole.

    `tissue` is 1 where the scan shows brain, and `envelope` is the outline around that. `mni_affine` (4×4) takes
    MNI152 to their world (LPS mm).
    """
    missing = _deep_gaps(envelope, mni_affine, tissue) | _beyond_flat_cuts(tissue) | _dropped_slices(tissue)
    return Volume.from_array(missing, tissue.grid) if missing.any() else None


def _deep_gaps(envelope: Volume, mni_affine: np.ndarray, tissue: Volume) -> np.ndarray:
    """Boolean [z, y, x]: the emptiness around any place where the template has brain well inside its outline."""
    distance = mni_template().distance
    spacing = distance.grid.spacing[0]
    deep = ndimage.distance_transform_edt(distance.array == 0, sampling=spacing) > _DEPTH_MM
    empty = envelope.resample(distance.grid, mni_affine).array < 0.01
    absent = ndimage.binary_opening(deep & empty, np.ones((1, 2, 2)))
    if np.count_nonzero(absent) * distance.grid.voxel_volume < _SMALLEST_GAP_MM3:
        return np.zeros(tissue.grid.shape, bool)
    near = Volume.from_array(ndimage.distance_transform_edt(~absent, sampling=spacing) < _REACH_MM, distance.grid)
    return (near.resample(tissue.grid, np.linalg.inv(mni_affine)).array > 0.5) & (tissue.array == 0)


def _dropped_slices(tissue: Volume) -> np.ndarray:
    """Boolean [z, y, x]: the slices along any axis that are empty although the brain goes on at both sides."""
    dropped = np.zeros(tissue.grid.shape, bool)
    for axis, thickness in enumerate(tissue.grid.spacing[::-1]):
        areas = np.moveaxis(tissue.array, axis, 0).sum(axis=(1, 2)) * tissue.grid.voxel_volume / thickness
        solid = areas > CUT_AREA_MM2
        between = np.maximum.accumulate(solid) & np.maximum.accumulate(solid[::-1])[::-1]
        np.moveaxis(dropped, axis, 0)[between & (areas == 0)] = True
    return dropped


def _beyond_flat_cuts(tissue: Volume) -> np.ndarray:
    """Boolean [z, y, x]: what lies beyond each plane, at any angle, in which the brain ends abruptly.

    Such a plane is a large facet of the brain's convex hull, under which the cross-section hardly grows with depth.
    """
    grid = tissue.grid
    beyond = np.zeros(grid.shape, bool)
    z, y, x = np.ogrid[: grid.shape[0], : grid.shape[1], : grid.shape[2]]
    for normal, offset in _largest_facets(tissue):
        thickness = float(np.linalg.norm(normal @ grid.axis_vectors))  # of a voxel, across the plane
        if (grid.corners @ normal + offset).max() < thickness:  # a face of the grid, which `Pyramid` sees to
            continue
        depth = max(2.0, thickness)
        surface = offset - thickness / 2  # the hull runs through the centres of the outermost voxels
        shallow = _section_mm2(tissue, normal, surface + depth)
        if shallow > CUT_AREA_MM2 and shallow > _FLAT * _section_mm2(tissue, normal, surface + 4 * depth):
            a, b, c, d = (np.append(normal, offset) @ grid.matrix).astype(np.float32)
            level = -0.9 * thickness  # so that the last layer goes too, which reslicing may have dimmed
            beyond |= a * x + b * y > level - d - c * z
    return beyond


def _largest_facets(tissue: Volume) -> list[tuple[np.ndarray, float]]:
    """Planes of the convex hull as (outward normal, offset): normal·x + offset is the height above one, in LPS mm."""
    inside = tissue.array[:, ::2, ::2] > 0
    y, x = np.nonzero(inside.any(axis=0))
    ends = (inside.argmax(axis=0), len(inside) - 1 - inside[::-1].argmax(axis=0))
    indices = np.concatenate([np.column_stack([2 * x, 2 * y, z[y, x]]) for z in ends])
    if np.linalg.matrix_rank(indices - indices[:1]) < 3:
        return []
    hull = spatial.ConvexHull(apply_affine(tissue.grid.matrix, indices))
    first, second, third = np.moveaxis(hull.points[hull.simplices], 1, 0)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    planes, plane_of_facet = np.unique(hull.equations.round(4), axis=0, return_inverse=True)
    largest = np.argsort(-np.bincount(plane_of_facet.ravel(), areas))[:_FACETS_TRIED]
    return [(plane[:3], plane[3]) for plane in planes[largest]]


def _section_mm2(tissue: Volume, normal: np.ndarray, offset: float) -> float:
    """The area of the brain in the plane where normal·x + offset is zero (LPS mm)."""
    axes = np.linalg.svd(normal[None])[2][::-1].T  # two that lie in the plane, then the normal
    centre = tissue.grid.centre - normal * (normal @ tissue.grid.centre + offset)
    plane = Grid.centred(centre, [_SECTION_PIXELS, _SECTION_PIXELS, 1], _SECTION_PIXEL_MM * axes)
    return float(tissue.resample(plane).array.sum()) * _SECTION_PIXEL_MM**2
