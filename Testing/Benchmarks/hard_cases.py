"""Scans as hospitals have them, and deliberately broken ones: accuracy, and how often the verdict is wrong.

It needs the folder `shared` beside the checkout. Give parts of group names to run only those. The exit status is 1 if
a case misses its bound or a broken one passes.
"""

import json
import sys
import tarfile
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import measuring
import numpy as np
import SimpleITK as sitk
import spoiling
from spoiling import array, like, motion, placed

import cictm

DATA, read = measuring.DATA, cache(measuring.read)
GOOD, LIMITED, BROKEN = "good", "limited", "broken"  # must pass; must not fail; must not pass
outcomes, missed = Counter(), []


def run(title, kind, fixed, moving, measure=None, bound=None, **options):
    """`measure` gives a figure from the result, which must not exceed `bound`."""
    try:
        result = cictm.register(fixed, moving, lazy=True, **options)
    except cictm.InputError as error:
        outcomes[kind, "refused"] += 1
        print(f"{title:<46}{kind:<8}refused  {error}", flush=True)
        return None
    report, figure = result.report, measure and measure(result)
    outcomes[kind, report["verdict"]] += 1
    if (bound is not None and not figure <= bound) or (kind, report["verdict"]) == (BROKEN, "pass"):
        missed.append(title)
    shown = "" if measure is None else f"{figure:+.3f}" + ("" if bound is None else f" (at most {bound})")
    person = "one person" if report["same_person"] else ""
    print(f"{title:<46}{kind:<8}{report['verdict']:<7}{shown:<24}{person:<11}{' '.join(report['reasons'])}", flush=True)
    print(json.dumps({"title": title, "kind": kind} | report), file=sys.stderr)
    return result


def dice(fixed_labels, moving_labels, result):
    ours = array(fixed_labels).astype(int).ravel()
    theirs = (
        array(sitk.Resample(moving_labels, fixed_labels, result.forward, sitk.sitkNearestNeighbor)).astype(int).ravel()
    )
    sizes = [np.bincount(each, minlength=3000)[1:] for each in (ours, theirs, ours[ours == theirs])]
    present = sizes[0] >= 100
    return np.mean(2 * sizes[2][present] / (sizes[0] + sizes[1])[present])


def distance(truth, result):
    """The mean, in mm over the fixed brain, between where points are sent and where they belong."""
    return measuring.mean_distance(result.forward, truth, result.fixed_mask)


def variants():
    """The figure is the Dice lost against the clean pair."""
    fixed, scan, ours, labels = (read(f"oasis/{name}") for name in ("1002_t1", "1006_t1", "1002_labels", "1006_labels"))
    clean, values = dice(ours, labels, run("clean pair", GOOD, fixed, scan)), array(scan)

    def case(title, moving, theirs=labels):
        run(title, GOOD, fixed, moving, lambda result: clean - dice(ours, theirs, result), 0.01)

    case("stored as LIA", sitk.DICOMOrient(scan, "LIA"))
    for degrees, axis in (
        (45, (1, 0, 0)),
        (62, (1, 1, 1)),
        (90, (0, 1, 0)),
        (135, (1, -2, 1)),
        (180, (0, 0, 1)),
        (180, (3, 1, 2)),
    ):
        move = motion(scan, degrees, axis)
        case(f"turned {degrees} about {axis}", placed(scan, move), placed(labels, move))
    move = motion(scan, 110, (2, 1, -1))
    case("turned 110 inside its grid", spoiling.resliced(scan, move), placed(labels, move))
    move = motion(scan, shift=(300, -300, 265))
    case("moved 500 mm", placed(scan, move), placed(labels, move))
    for title, changed in (
        ("times 10,000", values * 1e4),
        ("times 0.0001", values * 1e-4),
        ("minus 5,000", values - 5000),
    ):
        case(title, like(changed, scan))
    case("NaN background", like(np.where(values == 0, np.nan, values), scan))
    case("bright spots", spoiling.with_bright_spots(scan))
    case("strong bias", spoiling.with_bias(scan))


def heads():
    """The figure is the Dice lost against the same scans stripped beforehand."""
    for names in (("aomic1", "omega2"), ("omega3", "aomic1")):
        (fixed, ours), (moving, theirs) = ((read(f"heads/{name}_t1"), read(f"heads/{name}_labels")) for name in names)
        brains = spoiling.stripped(fixed, ours), spoiling.stripped(moving, theirs)
        clean = dice(ours, theirs, run(f"{names[1]} to {names[0]}, stripped", GOOD, *brains))
        move = motion(moving, 150 if names[0] == "aomic1" else 70, (1, 2, -2), (40, 0, 90))
        for title, pair, labels in (
            ("whole heads", (fixed, moving), theirs),
            ("head to stripped", (brains[0], moving), theirs),
            ("stripped to head", (fixed, brains[1]), theirs),
            ("head, turned", (brains[0], placed(moving, move)), placed(theirs, move)),
            ("head with a long neck", (brains[0], spoiling.with_neck(moving)), theirs),
            ("head, offset, in a zero border", (brains[0], sitk.ConstantPad(moving + 300, [9] * 3, [9] * 3)), theirs),
        ):
            run(title, GOOD, *pair, lambda result, a=ours, b=labels, c=clean: c - dice(a, b, result), 0.015)


def parts():
    """The figure is the mean distance from the whole scan's mapping, in mm, where the part has anatomy."""
    fixed, scan, head = read("oasis/1000_t1"), read("oasis/1001_t1"), read("heads/omega3_t1")
    for whole, name in ((scan, "brain"), (head, "head")):
        truth = run(f"whole {name}", GOOD, fixed, whole).inverse
        for title, low, high, fill in (
            ("50 mm slab", 95, 45, 0),
            ("top 30 mm cut", 300, 30, 0),
            ("top 20 mm zeroed", 300, 20, 1),
        ):
            part = spoiling.between_heights(whole, low + 12 * (name == "head"), high + 12 * (name == "head"), fill)
            run(f"{name}, {title}", LIMITED, part, fixed, partial(distance, truth), 2.5)


def one_person():
    """The figure is the mean distance from the known motion, in mm."""
    t1, t2 = read("clinical/lesions/t1"), read("clinical/lesions/t2")
    move = motion(t2, 14, (1, -2, 1), (9, -12, 6))
    run("T1 and T2", GOOD, t1, placed(t2, move), partial(distance, move), 1)
    thick = sitk.BinShrink(spoiling.resliced(t2, move), [1, 1, 5])
    run("T1 and that T2 in 5 mm slices, rigid", GOOD, t1, thick, partial(distance, move), 0.5, method="rigid")
    t1, t2 = read("clinical/t1_t2/t1"), read("clinical/t1_t2/t2_5mm")
    still = run("T1 and 5 mm T2, whole heads", GOOD, t1, t2).forward
    move = motion(t2, 25, (2, 1, 1), (-15, 20, 8))
    for method, bound in (("refined", 1), ("rigid", 0.5)):
        truth = sitk.CompositeTransform([move, still])
        run(f"the same, moved, {method}", GOOD, t1, placed(t2, move), partial(distance, truth), bound, method=method)
    visits = [read(f"clinical/two_visits/{name}") for name in ("visit2_t1", "visit1_t1", "visit1_flair")]
    run("two visits", GOOD, visits[1], visits[0])
    run("T1 and FLAIR", GOOD, visits[1], visits[2])

    first, second = read("oasis/1003_t1"), read("oasis/1023_t1")
    rigid = run("rescan, rigid", GOOD, first, second, method="rigid").forward
    white = deepest_white_matter(read("oasis/1003_labels"))
    before, after = (
        spoiling.with_lesion(first, white, 9),
        spoiling.with_lesion(second, rigid.TransformPoint(white), 9 * 1.3 ** (1 / 3)),
    )

    def shortfall(result):
        """Of the lesion's mean log-Jacobian, against ln 1.3. Its new rim must also be darker."""
        radii = spoiling.distances_from(first, white)
        rim = array(result.difference)[(radii > 9) & (radii < 9.8)].mean()
        print(f"  difference at the rim: {rim:.0f} %")
        return np.log(1.3 / np.exp(array(result.log_jacobian)[radii < 9]).mean()) if rim < -15 else np.inf

    run("lesion grown by 30 % (shortfall in ln volume)", GOOD, before, after, shortfall, 0.1)


def deepest_white_matter(labels):
    """The point that lies deepest in the left cerebral white matter."""
    depth = array(sitk.SignedMaurerDistanceMap(labels == 45, insideIsPositive=True, useImageSpacing=True))
    return labels.TransformIndexToPhysicalPoint([int(i) for i in np.unravel_index(depth.argmax(), depth.shape)[::-1]])


def clinical():
    for name in ("lesions/t1", "t1_t2/t1", "two_visits/visit1_t1", "two_visits/visit2_t1"):
        run(f"{name} to mni152", GOOD, "mni152", read(f"clinical/{name}"))
    for name in ("lesions/t2", "t1_t2/t2_5mm", "two_visits/visit1_flair"):
        run(f"{name} to mni152", LIMITED, "mni152", read(f"clinical/{name}"))
    with tempfile.TemporaryDirectory() as folder, tarfile.open(DATA / "clinical/tumour_dicom.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        run("tumour_dicom to mni152", LIMITED, "mni152", folder)


def ordinary():
    for fixed, moving in ((1007, 1119), (1125, 1008), (1110, 1002), (1119, 1125)):
        run(f"oasis {moving} to {fixed}", GOOD, read(f"oasis/{fixed}_t1"), read(f"oasis/{moving}_t1"))
    for method in ("rigid", "affine", "network"):
        run(f"oasis 1008 to 1125, {method}", GOOD, read("oasis/1125_t1"), read("oasis/1008_t1"), method=method)
    run("IXI527 to sub-15", GOOD, DATA / "train/ds002748/sub-15_t1.nii.gz", DATA / "train/ixi/IXI527_t1.nii.gz")
    scans = sorted(DATA.glob("train/*/*_t1.nii.gz"))[::11]
    for fixed, moving in zip(("mni152", *scans[:2:-1]) * 2, scans[:-1], strict=False):
        run(f"{moving.name[:-10]} to {Path(fixed).name.removesuffix('_t1.nii.gz')}", GOOD, fixed, moving)


def masked_lesion():
    """Between two people. The figure is the change in ln volume of a lesion, beyond that of the whole brain."""
    labels = read("oasis/1009_labels")
    centre = deepest_white_matter(labels)
    scan = spoiling.with_lesion(read("oasis/1009_t1"), centre, 12.5)
    lesion = like(spoiling.distances_from(scan, centre) < 12.5, scan)

    def change(result):
        warped = sitk.Resample(lesion, result.warped, result.forward)
        volumes = [array(image).sum() * np.prod(image.GetSpacing()) for image in (lesion, warped)]
        return abs(np.log(volumes[0] / volumes[1]) - result.report["affine_log_volume"])

    run("a 25 mm lesion", LIMITED, "mni152", scan, change)
    run("the same, excluded", GOOD, "mni152", scan, change, 0.2, moving_exclude=sitk.GrayscaleDilate(lesion, [2] * 3))


def unseen():
    """Good and broken cases on which no threshold was set."""
    scans = sorted(DATA.glob("train/*/*_t1.nii.gz"))
    for fixed, moving in zip(scans[5::13], scans[-7::-11], strict=False):
        run(f"{moving.name[:-10]} to {fixed.name[:-10]}", GOOD, fixed, moving)
    for fixed, moving in ((1010, 1125), (1119, 1023), (1001, 1110)):
        run(f"oasis {moving} to {fixed}", GOOD, read(f"oasis/{fixed}_t1"), read(f"oasis/{moving}_t1"))
    broken("1006", "1010", "aomic1")


def broken(first="1000", second="1009", third="omega3"):
    fixed, scan, labels = read(f"oasis/{first}_t1"), read(f"oasis/{second}_t1"), read(f"oasis/{second}_labels")
    head, outline, values = read(f"heads/{third}_t1"), read(f"heads/{third}_labels"), array(scan)
    noise = [like(np.random.default_rng(seed).random(values.shape), scan) for seed in (0, 1)]
    cube, half = np.zeros(values.shape), values != 0
    cube[tuple(slice(size // 2 - 55, size // 2 + 55) for size in values.shape)] = 100
    half[..., : half.shape[2] // 2] = False
    clouds = like(array(sitk.SmoothingRecursiveGaussian(noise[0], 2)) * (values != 0), scan)
    for title, moving, options in (
        ("noise", noise[0], {}),
        ("a cube", like(cube, scan), {}),
        ("a brain's outline, filled with clouds", clouds, {}),
        ("a label map", labels, {}),
        ("a spine", read("clinical/not_a_brain/spine_t2"), {}),
        ("CT", spoiling.as_ct(head, outline), {}),
        ("voxel size 1.5 times too large", placed(scan, motion(scan, scale=1.5)), {}),
        ("voxel size 0.75 times", placed(scan, motion(scan, scale=0.75)), {}),
        ("one axis 1.4 times too long", placed(scan, motion(scan, scale=np.array([1, 1, 1.4]))), {}),
        ("blocks of 3 slices shuffled", spoiling.shuffled(scan, 3), {}),
        ("blocks of 30 slices shuffled", spoiling.shuffled(scan, 30), {}),
        ("wrapped around by 40 voxels", like(np.roll(values, 40, axis=1), scan), {}),
        ("drowned in noise", spoiling.with_noise(scan, 1.0), {}),
        ("blurred by 6 mm", sitk.Mask(sitk.SmoothingRecursiveGaussian(scan, 6), scan != 0), {}),
        ("half of the brain is black", like(values * half, scan), {}),
        ("a 60 mm mass", spoiling.with_lesion(scan, deepest_white_matter(labels), 30), {}),
        ("a mask of half the brain", scan, {"moving_mask": like(half, scan)}),
        (
            "a mask 25 mm off",
            head,
            {"moving_mask": placed(spoiling.stripped(head, outline), motion(head, shift=(0, 25, 0)))},
        ),
        (
            "a mask with the skull in it",
            head,
            {"moving_mask": sitk.BinaryDilate(spoiling.stripped(head, outline) != 0, [12] * 3)},
        ),
        ("a label map, affine", labels, {"method": "affine"}),
        ("clouds, affine", clouds, {"method": "affine"}),
        ("blocks of 30 shuffled, affine", spoiling.shuffled(scan, 30), {"method": "affine"}),
    ):
        run(title, BROKEN, fixed, moving, **options)
    run("noise to noise", BROKEN, *noise)
    run("a spine to itself", BROKEN, *[read("clinical/not_a_brain/spine_t2")] * 2)
    run("CT to its own MRI", BROKEN, head, spoiling.as_ct(head, outline))


def main():
    for group in (variants, heads, parts, one_person, masked_lesion, clinical, ordinary, broken, unseen):
        if any(part in group.__name__ for part in sys.argv[1:] or [""]):
            print(f"\n{group.__name__}. {group.__doc__ or ''}")
            outcomes.clear()
            group()
            print(
                "Verdicts:",
                "; ".join(f"{count} {kind} {verdict}" for (kind, verdict), count in sorted(outcomes.items())),
            )
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
