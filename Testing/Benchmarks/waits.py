"""Seconds for everything that users wait for, in Python and as a command, at three voxel sizes, stripped and whole."""

import os
import tempfile
import time
from pathlib import Path

import measuring
import SimpleITK as sitk
from measuring import command, print_header, print_row, seconds

import cictm
import cictm_training

LINEAR = {"rigid": (6, "Rigid"), "affine": (12, "Affine")}
STEPS = 20


def both(name, function, **options):
    """One cell: Python / command. Each writes to a folder or file of its own."""
    output = options.pop("output")
    in_python = seconds(function, **options, output=output.with_name(f"python-{output.name}"))
    return f"{in_python:.1f} / {command(name, **options, output=output)[0]:.1f}"


def measure_size(names, mm, folder):
    """The cells of the two tables."""
    fixed, moving, labels = (folder / f"{name}.nii.gz" for name in ("fixed", "moving", "labels"))
    for name, kind, path in ((names[0], "t1", fixed), (names[1], "t1", moving), (names[1], "labels", labels)):
        sitk.WriteImage(measuring.at_size(name, mm, kind), path, True, 1)
    (folder / "scans.csv").write_text("image\nmoving.nii.gz\n")
    linear, result = [], folder / "result"
    for method in (*LINEAR, "refined"):
        whole, peak = command("register", fixed=fixed, moving=moving, method=method, output=result)
        cell = f"{seconds(cictm.register, fixed, moving, method):.1f} / {whole:.1f}"
        linear += [cell, *linear_peers(fixed, moving, mm, folder, *LINEAR[method])] if method in LINEAR else []
    others = [
        both("apply", cictm.apply, registration=result, input=moving, output=folder / "scan.nii.gz"),
        both("apply", cictm.apply, registration=result, input=labels, output=folder / "regions.nii.gz"),
        both("inspect", cictm.inspect, transform=result / "forward.nii.gz", fixed=fixed, output=folder / "inspected"),
        both("prepare", cictm_training.prepare, scans=folder / "scans.csv", output=folder / "prepared"),
    ]
    return linear, [cell, peak, *others]


def linear_peers(fixed, moving, mm, folder, freedom, preset):
    """greedy as in the benchmark, and ANTsPy's preset, from paths to the matrix. At 0.5 mm they take many minutes."""
    import ants
    from picsl_greedy import Greedy3D

    if mm < 1:
        return "", ""
    line = f"-V 0 -float -i {fixed} {moving} -a -dof {freedom} -ia-image-centers -m NCC 2x2x2 -n 100x50x0"

    def run_ants():
        images = (ants.image_read(str(path)) for path in (fixed, moving))
        ants.registration(*images, preset, outprefix=f"{folder}/ants")

    return seconds(Greedy3D().execute, f"{line} -o {folder}/greedy.mat"), seconds(run_ants)


def measure_training(folder):
    """Prepared scans are at 1 mm or their own coarser spacing, so one cohort serves."""
    scans = sorted(measuring.DATA.glob("train/ds002748/*_t1.nii.gz"))[:10]
    (folder / "scans.csv").write_text("\n".join(["image", *map(str, scans)]))
    data = cictm_training.prepare(folder / "scans.csv", folder / "prepared").folder
    cictm_training.train(data, folder / "first", "cpu", max_steps=1)
    short, long = (
        seconds(cictm_training.train, data, folder / str(steps), "cpu", max_steps=steps) for steps in (1, 1 + STEPS)
    )
    print_row("A training step, `--config cpu`", f"{(long - short) / STEPS:.2f}")
    one_step = command("train", data=data, output=folder / "one", config="cpu", max_steps=1)[0]
    print_row("`train` for one step, with its validation", f"{short:.1f} / {one_step:.1f}")
    cell = both("evaluate", cictm_training.evaluate, data=data, max_pairs=1, output=folder / "evaluation")
    print_row("`evaluate` on one pair, with ANTs", cell)


def measure_first_run(folder):
    usual = command("demo", output=folder / "demo")[0]
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "compiled")
    print_row("`cictm demo`", usual)
    print_row("The same, while it compiles after installing", command("demo", output=folder / "demo")[0])
    del os.environ["NUMBA_CACHE_DIR"]
    print_row("`cictm --help`", command("--help")[0])


def main():
    measuring.skip_without_data()
    cells, started = {}, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        measure_size(measuring.HEADS, 2, Path(folder))  # imports and first calls are no part of Python's times
    for title, (names, mm) in measuring.SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            cells[title] = measure_size(names, mm, Path(folder))
        print(f"{title}: measured after {time.monotonic() - started:.0f} s", flush=True)
    headers = (
        ("Rigid", "greedy", "ANTs", "Affine", "greedy", "ANTs"),
        ("Default", "Its peak, GB", "Apply to a scan", "Apply to labels", "Inspect", "Prepare one"),
    )
    for number, columns in enumerate(headers):
        print_header("Python / command, s", *columns)
        for title, tables in cells.items():
            print_row(title, *tables[number])
    with tempfile.TemporaryDirectory() as folder:
        print_header("", "Seconds")
        measure_first_run(Path(folder))
        measure_training(Path(folder))


if __name__ == "__main__":
    main()
