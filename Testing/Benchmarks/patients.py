"""Tumours, other contrasts, one patient's sequences and wide ventricles, with default settings.

It needs the folder `shared` beside the checkout. Give parts of group names to run only those, and `--peers` to run
greedy and ANTs too. Only patients whom the bundled anatomy network has not seen are scored.
"""

import sys
import tempfile
from functools import cache, lru_cache
from itertools import combinations
from pathlib import Path

import measuring
import numpy as np
import SimpleITK as sitk
import simulating
import spoiling
from hard_cases import deepest_white_matter
from measuring import mean_distance, print_header, print_row
from spoiling import array

import cictm
from cictm import resources
from cictm.io.scan_table import read_scan_table
from cictm_training.data.split import split

GLIOMAS = ("patients/glioma03", "patients/glioma06")
CONTRASTS = ("t1", "t1c", "t2", "flair")
WITH_PEERS = "--peers" in sys.argv
read = cache(measuring.read)


@lru_cache(maxsize=2)  # each holds a gigabyte
def to_mni(name):
    return cictm.register("mni152", read(name))


def millilitres(mask):
    return np.count_nonzero(array(mask)) * np.prod(mask.GetSpacing()) / 1000


def verdict(result):
    return " ".join([result.report["verdict"], *result.report["reason_codes"]])


def greedy(fixed, moving, metric):
    """The transform of fixed to moving points, with greedy's suggested brain settings."""
    from picsl_greedy import Greedy3D

    with tempfile.TemporaryDirectory() as folder:
        for name, image in (("fixed", fixed), ("moving", moving)):
            sitk.WriteImage(image, f"{folder}/{name}.nii")
        pair = f"-i {folder}/fixed.nii {folder}/moving.nii -m {metric}"
        for command in (
            f"{pair} -a -dof 12 -ia-image-centers -n 100x50x0 -o {folder}/affine.mat",
            f"{pair} -it {folder}/affine.mat -n 100x50x10 -wp 0 -o {folder}/warp.nii",
            f"-rf {folder}/fixed.nii -wp 0 -r {folder}/warp.nii {folder}/affine.mat -rc {folder}/all.nii",
        ):
            Greedy3D().execute(f"-V 0 -float {command}")
        return sitk.DisplacementFieldTransform(sitk.ReadImage(f"{folder}/all.nii", sitk.sitkVectorFloat64))


def ants(fixed, moving):
    """The same by ANTsPy's preset SyN, whose metric is mutual information."""
    import ants as antspy

    with tempfile.TemporaryDirectory() as folder:
        for name, image in (("fixed", fixed), ("moving", moving)):
            sitk.WriteImage(image, f"{folder}/{name}.nii")
        images = (antspy.image_read(f"{folder}/{name}.nii") for name in ("fixed", "moving"))
        warp, affine = antspy.registration(*images, "SyN", outprefix=f"{folder}/")["fwdtransforms"]
        field = sitk.DisplacementFieldTransform(sitk.ReadImage(warp, sitk.sitkVectorFloat64))
        return sitk.CompositeTransform([sitk.ReadTransform(affine), field])


def tumours():
    """To mni152. `Kept` is the share of its volume that the true lesion keeps, after the affine."""
    print_header("Scan", "True, mL", "Found, mL", "Kept", "Verdict")
    for name in (*(f"{patient}/{contrast}" for patient in GLIOMAS for contrast in CONTRASTS), "patients/stroke09/dwi"):
        result = to_mni(name)
        lesion = read(f"{Path(name).parent}/lesion") > 0
        warped = sitk.Resample(lesion, result.warped, result.forward, sitk.sitkNearestNeighbor)
        kept = millilitres(warped) * np.exp(result.report["affine_log_volume"]) / millilitres(lesion)
        found = sum(each["ml"] for each in result.report["moving"]["lesions"])
        print_row(name, millilitres(lesion), float(found), f"{kept:.2f}", verdict(result))


def contrasts():
    """To mni152: the mean distance in mm from where the same method puts the same person's T1."""
    template = sitk.ReadImage(resources.TEMPLATE, sitk.sitkFloat32)
    peers = {"greedy, NMI": lambda scan: greedy(template, scan, "NMI"), "ANTs, MI": lambda scan: ants(template, scan)}
    peers = peers if WITH_PEERS else {}
    print_header("Scan", "CICTM", *peers, "Verdict")
    for patient in (*GLIOMAS, "patients/ms26"):
        t1 = to_mni(f"{patient}/t1")
        references = [t1.forward, *(peer(read(f"{patient}/t1")) for peer in peers.values())]
        for name in (f"{patient}/{contrast}" for contrast in CONTRASTS[1:]):
            found = [to_mni(name).forward, *(peer(read(name)) for peer in peers.values())]
            distances = (mean_distance(*pair, t1.fixed_mask) for pair in zip(found, references, strict=True))
            print_row(name, *(f"{mm:.2f}" for mm in distances), verdict(to_mni(name)))


def thick_slices():
    """Whole heads to mni152: the mean distance in mm from where the same person's T1 lands."""
    print_header("Scan", "CICTM", "Verdict")
    for t1, other in (("t1_t2/t1", "t1_t2/t2_5mm"), ("two_visits/visit1_t1", "two_visits/visit1_flair")):
        t1, other = f"clinical/{t1}", f"clinical/{other}"
        rigid = cictm.register(read(t1), read(other), pair="sequences").forward
        truth = sitk.CompositeTransform([rigid, to_mni(t1).forward])
        result = to_mni(other)
        print_row(other, f"{mean_distance(result.forward, truth, result.fixed_mask):.2f}", verdict(result))


def pasted():
    """To mni152: the mean distance in mm from the healthy brain's mapping, in and within 10 mm of the lesion."""
    template = sitk.ReadImage(resources.TEMPLATE, sitk.sitkFloat32)
    print_header("Lesion", "mL", "Found", "With the true mask", "Not looked for", *["greedy"] * WITH_PEERS)
    for host, donor, kind in (("oasis/1007", GLIOMAS[0], "cavity"), ("oasis/1110", GLIOMAS[1], "infarct")):
        healthy = read(f"{host}_t1")
        to_donor = cictm.register(healthy, read(f"{donor}/t1"), "affine").forward
        site = np.add(deepest_white_matter(read(f"{host}_labels")), [12, 0, 0])
        cases = {
            donor: simulating.with_pasted_lesion(healthy, read(f"{donor}/t1"), read(f"{donor}/lesion"), to_donor),
            kind: simulating.with_drawn_lesion(healthy, site, 22, kind),
        }
        truth = to_mni(f"{host}_t1")
        greedy_truth = WITH_PEERS and greedy(template, healthy, "NCC 2x2x2")
        for title, (scan, lesion) in cases.items():
            near = sitk.SignedMaurerDistanceMap(lesion > 0, squaredDistance=False, useImageSpacing=True) < 10
            near = sitk.Resample(near, truth.fixed_mask, truth.forward, sitk.sitkNearestNeighbor) & truth.fixed_mask
            ways = ({}, {"moving_exclude": lesion}, {"lesions": "none"})
            pairs = [(cictm.register("mni152", scan, **options).forward, truth.forward) for options in ways]
            if WITH_PEERS:
                pairs.append((greedy(template, scan, "NCC 2x2x2"), greedy_truth))
            print_row(
                f"{title} in {host}", millilitres(lesion), *(f"{mean_distance(*pair, near):.2f}" for pair in pairs)
            )


def sequences():
    """One patient's scans, moved apart: the mean distance in mm from the known motion."""
    print_header("Fixed", "Moving", "Taken for", "Error", "Verdict")

    def case(fixed_name, moving_name, fixed, moving, *, aligned=True):
        move = spoiling.motion(moving, 14, (1, -2, 1), (9, -12, 6))
        truth = move if aligned else sitk.CompositeTransform([move, cictm.register(fixed, moving).forward])
        result = cictm.register(fixed, spoiling.placed(moving, move))
        error = mean_distance(result.forward, truth, result.fixed_mask)
        print_row(fixed_name, moving_name, result.report["pair"], f"{error:.2f}", verdict(result))

    for patient in (*GLIOMAS, "patients/ms26"):
        for first, second in combinations(CONTRASTS, 2):
            case(f"{patient}/{first}", second, read(f"{patient}/{first}"), read(f"{patient}/{second}"))
    case("stroke09/flair", "dwi", read("patients/stroke09/flair"), read("patients/stroke09/dwi"), aligned=False)
    for name in ("heads/omega3", "heads/aomic1"):
        head, labels = read(f"{name}_t1"), read(f"{name}_labels")
        case(name, "simulated CT", head, spoiling.as_ct(head, labels))
        case(name, "simulated PET", head, simulating.as_pet(head, labels))


def distortion():
    """A T2 with up to 5 mm of EPI's distortion, to its own T1: the mean error in mm where that exceeds 2 mm."""
    print_header("Pair", "Error", "Verdict")
    t1 = read("clinical/lesions/t1")
    t2, transform = simulating.with_epi_distortion(read("clinical/lesions/t2"), 5)
    distorted = (sitk.VectorMagnitude(transform.GetDisplacementField()) > 2) & (t2 > 0)
    for pair in ("auto", "visits"):
        result = cictm.register(t1, t2, pair=pair)
        print_row(pair, f"{mean_distance(result.inverse, transform, distorted):.2f}", verdict(result))


def ventricles():
    """To mni152: the lateral ventricles' volume by the Jacobian, over where three other people's manual labels land."""
    in_mni = 0
    for name in ("oasis/1006", "oasis/1007", "oasis/1110"):
        labels = read(f"{name}_labels")
        result = to_mni(f"{name}_t1")
        marked = sitk.Cast((labels == 51) | (labels == 52), sitk.sitkFloat32)
        in_mni += array(sitk.Resample(marked, result.warped, result.forward)) / 3
    print_header("Scan", "True, mL", "By the Jacobian, mL", "Verdict")
    for name, millimetres in (("oasis/1119", 3), ("oasis/1119", 6), ("oasis/1125", 0.01), ("oasis/1125", 4)):
        scan, marked = simulating.with_wider_ventricles(read(f"{name}_t1"), read(f"{name}_labels"), millimetres)
        result = cictm.register("mni152", scan, lazy=True)
        growth = np.exp(array(result.log_jacobian) + result.report["affine_log_volume"])
        found = float((growth * in_mni).sum() / 1000)
        print_row(f"{name}, {millimetres:.0f} mm wider", millilitres(marked), found, verdict(result))


def healthy():
    """To mni152: every scan that does not pass."""
    paths = [path for folder in ("oasis", "dkt", "heads") for path in sorted(measuring.DATA.glob(f"{folder}/*_t1.*"))]
    entries = read_scan_table(measuring.DATA / "train/scans.csv")
    parts = split((entry.person for entry in entries), {})
    paths += [entry.image for entry in entries if parts[entry.person] == "test"]
    verdicts = {f"{path.parent.name}/{path.name}": verdict(cictm.register("mni152", path, lazy=True)) for path in paths}
    doubted = {name: words for name, words in verdicts.items() if words != "pass"}
    print(f"{len(paths)} scans, of which {len(doubted)} do not pass: {doubted}")


def main():
    measuring.skip_without_data()
    wanted = [word for word in sys.argv[1:] if not word.startswith("--")] or [""]
    for group in (tumours, contrasts, thick_slices, pasted, sequences, distortion, ventricles, healthy):
        if any(part in group.__name__ for part in wanted):
            print(f"\n{group.__name__}. {group.__doc__}")
            group()


if __name__ == "__main__":
    main()
