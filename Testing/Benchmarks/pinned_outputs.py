"""Pins what every command writes for small synthetic inputs, to show that a refactoring changes nothing.

    python Testing/Benchmarks/pinned_outputs.py record DIR [GROUP...]     # with the code before
    python Testing/Benchmarks/pinned_outputs.py compare DIR [GROUP...]    # with the code after; status 1 if any differ

It runs whichever `cictm` Python imports, on one thread. Rounding depends on the processor, so use one machine.
DIR gets `inputs`, `recorded` and `compared`. A group that needs another's output takes the recorded one.
Files are compared by their decoded content, exactly. Times, versions and absolute paths are ignored.
"""

import argparse
import base64
import csv
import difflib
import hashlib
import io
import json
import os
import re
import runpy
import shutil
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from PIL import Image

import cictm
import synthetic

# {i} is the folder of inputs, and {r} that of the recorded outputs.
GROUPS = {
    "two_people": ["register --fixed {i}/person0.nii --moving {i}/before.nrrd --output result"],
    "head": ["register --fixed mni152 --moving {i}/head.nii --output result"],
    "one_person": [
        "register --fixed {i}/before.nrrd --moving {i}/after.mha --method rigid --moving-exclude {i}/lesion.nii"
        " --output result"
    ],
    "apply": [
        f"apply --registration {{r}}/two_people/result {arguments}"
        for arguments in (
            "--input {i}/before.nrrd --output scan.nii.gz",
            "--input {i}/before.nrrd --output scan.mha",
            "--input {i}/before_labels.nii --output labels.nrrd",
            "--input {i}/person0_labels.nii --output labels_back.nii --labels --inverse",
            "--input {i}/points.csv --output points.csv --frame lps",
            "--input {i}/points.mrk.json --output points_back.mrk.json --inverse",
        )
    ],
    "inspect": ["inspect --transform {i}/field.nii --fixed {i}/person0.nii --moving {i}/person1.nii --output result"],
    "change": ["change --before {i}/before.nrrd --after {i}/after.mha --output result"],
    "visits": ["change --scans {i}/visits.csv --method affine --output result"],
    "cohort": [
        "cohort --scans {i}/cohort.csv --fixed {i}/before.nrrd --method network --keep log_jacobian --output result"
    ],
    "morphometry": [
        "morphometry --cohort {r}/cohort/result --effect age --labels {i}/before_labels.nii --permutations 200"
        " --voxel-size 6 --output result"
    ],
    "template": ["template --scans {i}/two.csv --method network --rounds 1 --output result"],
    "prepare": ["prepare --scans {i}/four.csv --output result"],
    "train": ["train --data {r}/prepare/result --config {i}/tiny.yaml --output result"],
    "evaluate": [
        "evaluate --data {r}/prepare/result --weights {r}/train/result/weights.safetensors --max-pairs 1"
        " --output result"
    ],
}
TINY_NETWORK = """
base: cpu
network: {box_mm: [128, 192, 128], spacing_mm: 4, embedding: 12, depths: [2, 2], decoder_depths: [2, 0], heads: [2, 4],
          head_channels: [8], drop_path: 0.1}
teacher_share: 0.3
mixed_precision: false
steps: 3
validate_every: 3
"""
HEAD = Path(__file__).resolve().parents[2] / "Resources/Demo/Colin27.nii.gz"
UNSTABLE_KEY = re.compile(r"seconds|minutes|version|(^|/)(cictm|checksum)$", re.IGNORECASE)
DURATION = re.compile(r"\b\d[\d.,:]* ?(s|seconds?|min|minutes?)\b")
PROGRESS = re.compile(r"^\d+ of \d+ .*\n", re.MULTILINE)  # how often it is printed depends on the clock
TABLE_OF_TIMES = re.compile(r"(?<=## Seconds per pair)[^#]*")
EMBEDDED_PICTURE = re.compile(r"data:image/(?:png|jpeg|webp);base64,([\w+/=]+)")
MOST_LINES_PER_FILE = 12


def write_inputs(folder):
    """A head, two visits of its brain, and eight warps of the template, all on oblique, anisotropic grids."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)

    def write(name, image, noise=0):
        voxels = sitk.GetArrayFromImage(image)
        if noise:
            voxels = np.float32(voxels * random.normal(1, noise, voxels.shape))
        sitk.WriteImage(synthetic.like(voxels, image), folder / name)

    template = synthetic.template()
    tissues = np.digitize(sitk.GetArrayFromImage(template), [100, 195])
    is_left = synthetic.world_points(template)[..., 0] > 0
    labels = synthetic.like(np.uint8(np.where(tissues, 10 * tissues + is_left, 0)), template)
    for number in range(8):
        grid = synthetic.oblique_grid((2.4, 2.6, 2.8), (3 * number, -4, 6), (170, 205, 175), flips=(-1, 1, 1))
        warp = synthetic.field_transform(lambda points, number=number: synthetic.waves(points + 17 * number))
        write(f"person{number}.nii", synthetic.moved(warp, grid), 0.02)
        write(f"person{number}_labels.nii", sitk.Resample(labels, grid, warp, sitk.sitkNearestNeighbor))
    write("field.nii", sitk.Cast(warp.GetDisplacementField(), sitk.sitkVectorFloat32))

    head = sitk.SmoothingRecursiveGaussian(sitk.ReadImage(HEAD, sitk.sitkFloat32), 0.7)
    brain = sitk.Mask(head, sitk.Resample(template, head) > 0)
    grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (6, -4, 9), (200, 235, 200))
    write("head.nii", sitk.Cast(sitk.Resample(head, grid), sitk.sitkInt16))
    grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (8, 5, 3), (170, 205, 175))
    write("before.nrrd", sitk.Resample(brain, grid), 0.02)
    write("before_labels.nii", sitk.Resample(labels, grid, sitk.Transform(), sitk.sitkNearestNeighbor))
    grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (-5, 2, -4), (170, 205, 175))
    shrinking = synthetic.linear_map(synthetic.rotation(3, -2, 4) * 1.005, shift=(2, -1, 1))
    write("after.mha", synthetic.moved(shrinking, grid, brain), 0.02)
    lesion = synthetic.distances(synthetic.world_points(grid), np.array([25, 0, 25])) < 12
    write("lesion.nii", synthetic.like(np.uint8(lesion), grid))

    points = synthetic.brain_points(5).tolist()
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": [{"position": each} for each in points]}
    people = ["image,subject,age,sex,labels"]
    people += [f"person{n}.nii,p{n},{30 + 7 * n},{'FM'[n % 2]},person{n}_labels.nii" for n in range(1, 8)]
    texts = {
        "points.csv": ["x,y,z", *(",".join(map(str, point)) for point in points)],
        "points.mrk.json": [json.dumps({"markups": [markup]})],
        "visits.csv": ["subject,image,date", "a,before.nrrd,2020-03-04", "a,after.mha,2021-11-23"],
        "cohort.csv": [*people, "tiny.yaml,unreadable,50,F,"],
        "two.csv": people[:3],
        "four.csv": people[:5],
        "tiny.yaml": [TINY_NETWORK],
    }
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines) + "\n")


def run_group(group, folder):
    """Run a group's commands in this process. `terminal.txt` gets what they print, and their exit statuses."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    with Path("terminal.txt").open("w", encoding="utf-8") as terminal:
        for command in GROUPS[group]:
            sys.argv = ["cictm", *command.format(i="../../inputs", r="../../recorded").split(), "--threads", "1"]
            try:
                with redirect_stdout(terminal), redirect_stderr(terminal):
                    runpy.run_module("cictm", run_name="__main__")
            except SystemExit as end:
                print(f"Exit status {end.code}", file=terminal)
                if end.code not in (0, 3):
                    print(f"{group}: exit status {end.code}; see {folder / 'terminal.txt'}")


def compiled_kernels():
    return set(Path(os.environ.get("NUMBA_CACHE_DIR") or Path(cictm.__file__).parent).rglob("*.nbc"))


def flattened(value, key=""):
    """Nested dictionaries and lists as one dictionary, whose keys are paths."""
    if hasattr(value, "shape"):
        return {key: np.asarray(value)}
    if not isinstance(value, dict | list | tuple) or not value:
        return {key: value}
    flat = {}
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        flat |= flattened(item, f"{key}/{name}")
    return flat


def pixels(file):
    return np.asarray(Image.open(file).convert("RGBA"))


def decoded(path):
    """A file's content: a dictionary of values and arrays, or a text."""
    if path.name.endswith((".nii", ".nii.gz")):
        image = nibabel.load(path)
        header = {name: image.header[name] for name in ("qform_code", "sform_code", "intent_code", "intent_name")}
        header |= {name: image.header[name] for name in ("pixdim", "xyzt_units", "descrip")}
        return header | {"voxels": np.asanyarray(image.dataobj), "sform": image.get_sform(), "qform": image.get_qform()}
    if path.suffix in (".nrrd", ".mha"):
        image = sitk.ReadImage(path)
        grid = {"origin": image.GetOrigin(), "spacing": image.GetSpacing(), "direction": image.GetDirection()}
        return {name: np.array(values) for name, values in grid.items()} | {"voxels": sitk.GetArrayFromImage(image)}
    if path.suffix == ".json":
        return flattened(json.loads(path.read_bytes()))
    if path.suffix == ".csv":
        header, *rows = csv.reader(path.read_text("utf-8").splitlines())
        cells = flattened([dict(zip(header, row, strict=False)) for row in rows])
        return cells | {"columns": header}
    if path.suffix == ".npz":
        return dict(np.load(path))
    if path.suffix in (".png", ".jpg"):
        return {"pixels": pixels(path)}
    if path.suffix == ".safetensors":
        from safetensors import safe_open

        with safe_open(path, "np") as file:
            metadata = {name: json.loads(text) if text[0] == "{" else text for name, text in file.metadata().items()}
            return flattened(metadata) | {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if path.suffix == ".ckpt":
        import torch

        return flattened(torch.load(path, weights_only=True))
    return path.read_text("utf-8", errors="backslashreplace")


def stable(text, folder):
    """The text without durations, CICTM's version and the place of the run, and with digests for its pictures."""

    def digest(match):
        return "picture " + hashlib.sha256(pixels(io.BytesIO(base64.b64decode(match[1])))).hexdigest()[:12]

    text = EMBEDDED_PICTURE.sub(digest, text)
    text = text.replace(str(folder), "RUN").replace(str(folder.parents[1]), "DIR")
    text = re.sub(r"(CICTM|cictm|version) \d+\.\d+\.\d+", r"\1 VERSION", text)
    text = PROGRESS.sub("", text)
    text = TABLE_OF_TIMES.sub("", text)
    return DURATION.sub("TIME", text)


def array_difference(old, new):
    """In words, or None if they are equal."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"{old.dtype}{old.shape} -> {new.dtype}{new.shape}"
    differs = (old != new) & ((old == old) | (new == new))  # NaN equals NaN
    if not differs.any():
        return None
    if old.size == 1:
        return f"{old} -> {new}"
    largest = np.abs(old[differs].astype(float) - new[differs]).max()
    return f"{differs.sum()} of {old.size} values, by up to {largest:.3g}"


def file_differences(name, recorded, compared):
    """A line for each key, cell, array or line of text that differs between two runs' files of that name."""
    if (recorded / name).read_bytes() == (compared / name).read_bytes():
        return
    old = decoded(recorded / name)
    new = decoded(compared / name)
    if isinstance(old, str):
        lines = difflib.unified_diff(stable(old, recorded).splitlines(), stable(new, compared).splitlines(), n=0)
        yield from (line[:300] for line in lines if not line.startswith(("---", "+++", "@@")))
        return
    for key in old | new:
        if UNSTABLE_KEY.search(key):
            continue
        if key not in old or key not in new:
            yield f"{key}: {'gone' if key in old else 'new'}"
        elif isinstance(old[key], np.ndarray):
            if difference := array_difference(old[key], np.asarray(new[key])):
                yield f"{key}: {difference}"
        elif stable(repr(old[key]), recorded) != stable(repr(new[key]), compared):
            yield f"{key}: {old[key]!r} -> {new[key]!r}"


def files_in(folder):
    """But for TensorBoard's, which are named after the time."""
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and "tfevents" not in path.name}


def differences(recorded, compared):
    """A line for everything that differs between two runs' folders."""
    old = files_in(recorded)
    new = files_in(compared)
    for name in sorted(old ^ new):
        yield f"{name}: {'gone' if name in old else 'new'}"
    for name in sorted(old & new):
        lines = list(file_differences(name, recorded, compared))
        yield from (f"{name}: {line}" for line in lines[:MOST_LINES_PER_FILE])
        if len(lines) > MOST_LINES_PER_FILE:
            yield f"{name}: and {len(lines) - MOST_LINES_PER_FILE} more"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("record", "compare", "diff"), help="diff lists again, and runs nothing")
    parser.add_argument("folder", metavar="DIR", type=lambda name: Path(name).resolve())
    parser.add_argument("groups", metavar="GROUP", nargs="*", help=f"all, if left out: {', '.join(GROUPS)}")
    parser.add_argument("--differed", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}")
    groups = [group for group in GROUPS if group in options.groups or not options.groups]
    if options.action == "record" and not (options.folder / "inputs").exists():
        write_inputs(options.folder / "inputs")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"The code in {Path(cictm.__file__).parent}")
    sys.modules["ants"] = None  # evaluate then leaves out ANTs, which is slow and not repeatable
    os.environ["COLUMNS"] = "1000"
    start_folder = Path.cwd()

    for index, group in enumerate(groups):
        recorded = options.folder / "recorded" / group
        compared = options.folder / "compared" / group
        if options.action != "record" and not recorded.exists():
            parser.error(f"{group} was not recorded")
        kernels = compiled_kernels()
        start = time.perf_counter()
        if options.action != "diff":
            run_group(group, recorded if options.action == "record" else compared)
        if compiled_kernels() - kernels:
            print(f"{group}: kernels were compiled, and so round differently. Starting again from here.")
            os.chdir(start_folder)
            arguments = [options.action, options.folder, *groups[index:], *(["--differed"] if options.differed else [])]
            os.execv(sys.executable, [sys.executable, __file__, *arguments])
        lines = [] if options.action == "record" else list(differences(recorded, compared))
        outcome = "recorded" if options.action == "record" else "DIFFERS" if lines else "equal"
        print(f"{group}: {outcome} ({time.perf_counter() - start:.0f} s)", *lines, sep="\n    ")
        options.differed |= bool(lines)
    sys.exit(int(options.differed))


if __name__ == "__main__":
    main()
