"""A template of the manually labelled brains: its sharpness, and the mean warp to it, measured with SimpleITK."""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from measuring import DATA, command, conclude, print_header, print_row, skip_without_data
from scipy.linalg import polar

import cictm


def sharpness(image):
    """The mean gradient, in % of the mean intensity per mm, from 3 mm inside the brain."""
    inside = sitk.GetArrayFromImage(sitk.BinaryErode(image > 0, [3] * 3)) > 0
    slope, values = (sitk.GetArrayFromImage(each)[inside] for each in (sitk.GradientMagnitude(image), image))
    return 100 * slope.mean() / values.mean()


def warps(members, template):
    """[scan, point, 3] in mm: the displacement at points throughout the template, without each head's pose."""
    indices = np.argwhere(sitk.GetArrayViewFromImage(template) > 0)[::97, ::-1]
    points = np.array([template.TransformIndexToPhysicalPoint(index) for index in indices.tolist()])
    centred, found = points - points.mean(axis=0), []
    for member in members:
        field = sitk.ReadImage(member.folder / "forward.nii.gz", sitk.sitkVectorFloat64)
        moved = np.array(list(map(sitk.DisplacementFieldTransform(field).TransformPoint, points.tolist())))
        moved -= moved.mean(axis=0)
        found.append(moved @ polar(moved.T @ centred)[0] - centred)
    return np.array(found)


def rms(vectors):
    return float(np.sqrt(np.square(vectors).sum(axis=-1).mean()))


def main():
    skip_without_data()
    images = [path for path in sorted((DATA / "oasis").glob("*_t1.nii.gz")) if "1023" not in path.name]  # a rescan
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (table := folder / "scans.csv").write_text("\n".join(["image", *map(str, images)]))
        seconds, _ = command("template", scans=table, output=folder)
        print(f"{len(images)} scans in {seconds:.0f} s")
        print_header("", "Sharpness, % per mm", "Mean warp, mm", "A scan's warp, mm", "Brain, mL", "Scans' mean, mL")
        for kind in ("affine_average", "template"):
            image = sitk.ReadImage(path := folder / f"{kind}.nii.gz")
            members = cictm.cohort(table, path, folder / kind, keep="forward").members
            found = warps(members, image)
            figures[kind] = sharpness(image), rms(found.mean(axis=0)), rms(found)
            volumes = members[0].report["fixed"]["brain_ml"], np.mean([m.report["moving"]["brain_ml"] for m in members])
            print_row(kind, *(f"{figure:.2f}" for figure in figures[kind]), *volumes)
    conclude(
        {
            "sharper than the affine average": figures["template"][0] > figures["affine_average"][0],
            "the mean warp is under half a voxel": figures["template"][1] < 0.5,
        }
    )


if __name__ == "__main__":
    main()
