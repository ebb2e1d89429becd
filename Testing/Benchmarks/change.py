"""`cictm change` on visits with a known change, on a real rescan, and on pairs that must not pass."""

import argparse
import tempfile
from itertools import product

import measuring
import numpy as np
import SimpleITK as sitk
import spoiling
import visits
from measuring import print_header, print_row, read
from spoiling import array
from visits import visit

import cictm
from cictm.workflows.longitudinal import rescan_error

MOVED = {"degrees": 5, "shift": (2.3, -1.6, 1.2), "seed": 1}
SMALLER = np.exp(-0.02 / 3)
PERCENT = "brain_volume_change_pct"


def shown(name, before, after, truth=None, **options):
    result = cictm.change(before, after, **options)
    figures = truth, result.report[PERCENT], result.report["skull_volume_change_pct"]
    cells = ("" if figure is None else f"{figure:+.2f}" for figure in figures)
    print_row(name, *cells, result.report["verdict"], " ".join(result.report["reasons"]))
    return result


def known(name, before, after, truth, tolerance, verdicts=("pass",)):
    report = shown(name, before, after, truth).report
    met = report["verdict"] in verdicts and abs(report[PERCENT] - truth) <= tolerance
    return {f"{name}: {truth:+g} ± {tolerance:g} %": met}


def stripped():
    brain, old = read("oasis/1006_t1"), read("oasis/1125_t1")
    both = visit(old, degrees=-3, noise=0.04, order=3), visit(old, noise=0.04, order=3, **MOVED)
    return (
        known("Stripped, moved; the first untouched", brain, visit(brain, fill=False, **MOVED), 0, 0.1)
        | known("Stripped, moved; both resampled, 4 % noise all around", *both, 0, 0.1)
        | known("Stripped, smaller; the first untouched", brain, visit(brain, scale=SMALLER, **MOVED), -2, 0.3)
        | known("Stripped, smaller", visit(old, fill=False), visit(old, scale=SMALLER, fill=False, **MOVED), -2, 0.3)
    )


def heads():
    targets = {}
    for kind, name in (("Head", "heads/omega3"), ("Head at 2 mm", "train/ixi/IXI280")):
        head, labels = read(f"{name}_t1"), read(f"{name}_labels")
        targets |= known(f"{kind}, moved; the first untouched", head, visit(head, **MOVED), 0, 0.1)
        first = visit(head, degrees=-2)
        for falloff in (3, 10):
            second = visit(head, visits.shrunk_in_skull(labels, -2, falloff), **MOVED)
            targets |= known(f"{kind}, brain smaller, fading over {falloff} mm", first, second, -2, 0.3)
        drifted = visit(head, scale=SMALLER, **MOVED)
        targets |= known(f"{kind}, smaller with its skull", first, drifted, 0, 0.3, ("pass", "check"))
    return targets


def local():
    """A ball that shrinks must show in its place. The others tell how much of a change at a surface is found."""
    brain, labels = read("oasis/1110_t1"), read("oasis/1110_labels")
    first, numbers, lines = visit(brain, fill=False), array(labels), []
    point = spoiling.points(labels)[numbers == 48].mean(axis=0)
    change = visits.shrunk_around(brain, point, -15, 10)
    result = shown("15 % smaller around the left hippocampus", first, visit(brain, change, fill=False, **MOVED))
    logs = array(result.log_jacobian)
    lowest = result.to_before.TransformPoint(spoiling.points(result.log_jacobian).reshape(-1, 3)[logs.argmin()])
    distance = np.linalg.norm(lowest - point)
    lines.append(("Left hippocampus", result, visits.true_change(change, numbers == 48)))
    lines.append(("Right hippocampus", result, visits.true_change(change, numbers == 47)))

    ventricles, tissue = np.isin(numbers, visits.VENTRICLES), (numbers > 0) & ~np.isin(numbers, visits.FLUID)
    change = visits.receded(labels, ~ventricles, 0.8, 4)
    second, truth = visit(brain, change, fill=False, **MOVED), visits.true_change(change, tissue)
    lines.append(
        ("Ventricles", shown("Wider ventricles", first, second, truth), visits.true_change(change, ventricles))
    )
    change = visits.receded(labels, tissue, 0.15, 2)
    second, truth = visit(brain, change, fill=False, **MOVED), visits.true_change(change, tissue)
    shown("Stripped, the surface alone recedes", first, second, truth)
    head, labels = read("train/ixi/IXI280_t1"), read("train/ixi/IXI280_labels")
    tissue = (array(labels) > 1) & ~np.isin(array(labels), visits.FLUID)
    change = visits.receded(labels, tissue, 0.15, 2)
    second, truth = visit(head, change, **MOVED), visits.true_change(change, tissue)
    shown("Head at 2 mm, the surface alone recedes", visit(head), second, truth)
    for name, result, truth in lines:
        print_row(f"{name}, of those", f"{truth:+.2f}", f"{by_name(result)[name]['change_pct']:+.2f}", "", "", "")
    return {f"The map is lowest {distance:.1f} mm from the middle of a local shrinkage (target 5)": distance <= 5}


def by_name(result):
    return {region["name"]: region for region in result.report["regions"]}


def guards():
    brain = read("oasis/1006_t1")
    thick = sitk.BinShrink(visit(brain, fill=False, **MOVED), (1, 1, 3))
    pairs = {
        "Two people": (brain, read("oasis/1007_t1"), "fail"),
        "Two people, whole heads": (read("heads/omega2_t1"), read("heads/omega3_t1"), "fail"),
        "A spine": (brain, read("clinical/not_a_brain/spine_t2"), "fail"),
        "T1 and T2": (read("clinical/lesions/t1"), read("clinical/lesions/t2"), "check"),
        "A steeper contrast": (brain, visit(brain**1.25, fill=False, **MOVED), "check"),
        "1 and 3 mm slices": (brain, thick, "check"),
        "The same, resampled to 1 mm": (brain, sitk.Resample(thick, brain), "check"),
        "clinical/two_visits": (*(read(f"clinical/two_visits/visit{number}_t1") for number in (1, 2)), "check"),
    }
    return {
        f"{name}: {verdict}": shown(name, before, after).report["verdict"] == verdict
        for name, (before, after, verdict) in pairs.items()
    }


def real_rescan():
    """It also prints the figures that belong in cictm/workflows/longitudinal/rescan_error.py."""
    scans = measuring.oasis((1003, 1023), "t1")
    result, swapped = shown("Real rescan", *scans), shown("Real rescan, swapped", *scans[::-1])
    found, asymmetry = abs(result.report[PERCENT]), abs(result.report[PERCENT] + swapped.report[PERCENT])
    logs, tissue = array(result.log_jacobian), array(result.tissue) > 0
    by_volume = {side**3 / 1000: round(in_cubes(logs, tissue, side), 2) for side in (4, 8, 16, 32, 64)}
    named = {name: round(abs(region["change_pct"]), 2) for name, region in by_name(result).items()}
    print(f"\nRescan error in %: the whole brain {found:.2f}; by mL {by_volume}; by name {named}")
    stated = [rescan_error.BRAIN_PCT, *rescan_error.BY_VOLUME_ML.values(), *rescan_error.BY_NAME.values()]
    return {
        f"Swapping flips the sign to {asymmetry:.4f} points (target 0.02)": asymmetry <= 0.02,
        "The stated rescan errors are the measured ones": len(stated) == 1 + len(by_volume) + len(named)
        and np.allclose(stated, [found, *by_volume.values(), *named.values()], rtol=0.05, atol=0.02),
    }


def in_cubes(logs, tissue, side):
    """The root mean square, in %, of the tissue's change in cubes that it fills at least half of."""
    corners = [range(0, size - side, side // 2 if side > 16 else side) for size in logs.shape]
    cubes = (tuple(slice(start, start + side) for start in corner) for corner in product(*corners))
    changes = [logs[cube][tissue[cube]].mean() for cube in cubes if tissue[cube].mean() >= 0.5]
    return float(100 * np.sqrt(np.mean(np.square(changes))))


def times():
    print_header("Seconds", "greedy", "Command", "Python", "Command / greedy", "Python / greedy", "Peak GB")
    head = read("heads/omega2_t1")
    with tempfile.TemporaryDirectory() as folder:
        whole = [f"{folder}/{name}.nii.gz" for name in ("before", "after")]
        for path, scan in zip(whole, (head, visit(head, **MOVED)), strict=True):
            sitk.WriteImage(sitk.Cast(scan, sitk.sitkInt16), path)
        cictm.change(*whole)  # loads everything
        for name, pair in (("Stripped", measuring.oasis((1003, 1023), "t1")), ("Whole heads", whole)):
            greedy = float(measuring.last_line("peers.py", "greedy", *pair, f"{folder}/greedy"))
            command, peak = measuring.command("change", before=pair[0], after=pair[1], output=f"{folder}/change")
            python = measuring.seconds(cictm.change, *pair)
            print_row(name, greedy, command, python, f"{command / greedy:.2f}", f"{python / greedy:.2f}", peak)


def main():
    parts = {part.__name__: part for part in (stripped, heads, local, guards, real_rescan)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", action="store_true", help="only time the command and Python, beside greedy")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="run only these parts")
    arguments = parser.parse_args()
    measuring.skip_without_data()
    if arguments.times:
        times()
        return
    print_header("", "True, %", "Found, %", "Skull, %", "Verdict", "Reasons")
    measuring.conclude({line: met for name in arguments.only for line, met in parts[name]().items()})


if __name__ == "__main__":
    main()
