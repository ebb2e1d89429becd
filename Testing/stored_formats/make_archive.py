"""Writes 69090e6.tar.xz: one small instance of every stored format, as that commit wrote it for synthetic scans.

Run it with that commit's CICTMRegistration, CICTMTraining and Testing on PYTHONPATH, and an empty folder:

    python make_archive.py FOLDER

Several formats hold images at 1 mm whatever the scans' voxels, which would take hundreds of megabytes. So images keep
only every n-th voxel, under the same header; pictures are shrunk; and the prepared template is stored at 6 mm. A scene
gets the real worker's answer, thinned in that way before it is loaded. Its colour tables lose the path in their
comments. Everything else is as it was written.
"""

import base64
import csv
import io
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from PIL import Image

import cictm
import cictm_training
import synthetic

ARCHIVE = Path(__file__).resolve().with_name("69090e6.tar.xz")
MODIFIED = 1_700_000_000  # a cohort remembers when its scans were written, and an archive keeps whole seconds
IMAGE_MM = 8
FIELD_MM = 14
TINY_NETWORK = """
base: cpu
network: {box_mm: [128, 192, 128], spacing_mm: 4, embedding: 4, depths: [2, 2], decoder_depths: [2, 0], heads: [1, 2],
          head_channels: [4]}
teacher_share: 0
mixed_precision: false
steps: 2
validate_every: 2
"""


def write_scans():
    """Eight people, a fixed scan with labels, and two visits between which a brain loses 1.5 % of its volume."""
    Path("scans").mkdir()

    def write(name, transform, spacing, degrees):
        grid = synthetic.oblique_grid(spacing, degrees, extent=(165, 200, 170))
        blurred = sitk.SmoothingRecursiveGaussian(synthetic.template(), 0.3 * min(spacing))
        blurred = sitk.Mask(blurred, synthetic.template() > 0)
        scan = sitk.Clamp(synthetic.moved(transform, grid, blurred), sitk.sitkUInt8)
        sitk.WriteImage(scan, f"scans/{name}.nii.gz")
        os.utime(f"scans/{name}.nii.gz", (MODIFIED, MODIFIED))
        return scan

    fixed = write("fixed", sitk.Transform(), (7.0, 7.5, 8.0), (5, -4, 7))
    is_left = synthetic.world_points(fixed)[..., 0] > 0
    labels = np.uint8((sitk.GetArrayFromImage(fixed) > 0) * (1 + is_left))
    sitk.WriteImage(synthetic.like(labels, fixed), "scans/labels.nii.gz")
    write("template", sitk.Transform(), (6.0, 6.0, 6.0), (0, 0, 0))
    rows = ["image,subject,age"]
    for number in range(8):
        warp = synthetic.field_transform(lambda points, number=number: synthetic.waves(points + 17 * number))
        write(f"person{number}", warp, (3.6, 3.8, 4.0), (2 * number, -3, 5))
        if number < 4:  # upright, because a prepared scan's list of points then compresses well
            write(f"coarse{number}", warp, (6.0, 6.0, 6.0), (0, 0, 0))
        rows.append(f"person{number}.nii.gz,p{number},{30 + 6 * number}")
    write("before", warp, (2.5, 2.5, 2.6), (4, 2, -3))
    shrinking = synthetic.linear_map(synthetic.rotation(3, -2, 4) * np.exp(0.005), shift=(2, -1, 1))
    write("after", sitk.CompositeTransform([warp, shrinking]), (2.5, 2.5, 2.6), (-3, 4, 2))
    tables = {
        "eight.csv": rows,
        "four.csv": [row.replace("person", "coarse") for row in rows[:5]],
        "two.csv": rows[:3],
        "template.csv": ["image", "template.nii.gz"],
        "visits.csv": ["subject,image,years", "a,before.nii.gz,0", "a,after.nii.gz,2"],
    }
    for name, lines in tables.items():
        Path("scans", name).write_text("\n".join(lines) + "\n")


def write_cohort():
    """With a user's decision, note and column in its summary."""
    cictm.cohort("scans/eight.csv", "scans/fixed.nii.gz", "cohort", "network", keep="log_jacobian")
    summary = Path("cohort/summary.csv")
    rows = [row | {"rater": ""} for row in csv.DictReader(summary.read_text("utf-8-sig").splitlines())]
    rows[3] |= {"decision": "exclude", "note": "moved", "rater": "AB"}
    with summary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def write_prepared():
    cictm_training.prepare("scans/four.csv", "prepared")
    with tempfile.TemporaryDirectory() as folder:
        (record,) = cictm_training.prepare("scans/template.csv", folder).records
        shutil.copy(Path(folder, "prepared_scans", f"{record.key}.npz"), "prepared/prepared_scans/template.npz")


def write_run():
    Path("scans/tiny.yaml").write_text(TINY_NETWORK)
    cictm_training.train("prepared", "run", "scans/tiny.yaml")
    shutil.rmtree("run/tensorboard")  # its files are named after the machine


def write_evaluation():
    sys.modules["ants"] = None
    cictm_training.evaluate("prepared", "evaluation", weights="run/weights.safetensors", max_pairs=1)


def write_scene(name, kind, **files):
    """Press the panel's button, and save the scene."""
    import slicer

    import SlicerHost
    from SlicerHost import scans
    from SlicerHost.desktop import inUse
    from SlicerHost.launcher import writeLauncher

    with inUse() as (desktop, module):
        from CICTMRegistrationLib.Work import jobs

        stage = Path(slicer.app.temporaryPath)
        answered = stage / "result"
        answered.mkdir()
        job = {"kind": kind, "options": {"device": "cpu"}, "images": {}}
        for role, file in files.items():
            image = sitk.ReadImage(file)
            np.save(answered / f"{role}.npy", sitk.GetArrayFromImage(image))
            job["images"][role] = scans.toRas(image).tolist()
            scans.addUnsaved(image, Path(file).name.partition(".")[0])
            module.pick(role, Path(file).name.partition(".")[0])
        messages = {}
        jobs.run(job, answered, messages.update)
        answer = messages["answer"]
        for role, matrix in answer["images"].items():
            voxels = np.load(answered / f"{role}.npy")
            step = thinning_step(np.linalg.norm(np.array(matrix)[:3, :3], axis=0), is_field=voxels.ndim == 4)
            np.save(answered / f"{role}.npy", voxels[::step, ::step, ::step])
            answer["images"][role] = (matrix * np.array([step, step, step, 1])).tolist()
        if "page" in answer:
            answer["page"] = with_small_pictures(answer["page"])
        (answered / "answer.json").write_text(json.dumps(answer))
        (stage / "script.json").write_text(json.dumps({"behaviour": "succeed", "device": None}))
        writeLauncher(stage, Path(SlicerHost.__file__).with_name("scripted_jobs.py"), stage)
        if kind == "change":
            module.click("twoDates")
        module.run("register")
        (stage / "saved").mkdir()
        desktop.reopenScene(stage / "saved")
        shutil.copy(stage / "saved/scene.mrb", name)
        desktop.closeScene()


def thinning_step(spacing, is_field):
    return max(1, int((FIELD_MM if is_field else IMAGE_MM) / max(spacing) + 0.01))


def thinned(path):
    """The bytes of a NIfTI file with every n-th voxel."""
    image = nibabel.load(path)
    step = thinning_step(image.header.get_zooms()[:3], is_field=image.ndim > 3)
    if step == 1:
        return path.read_bytes()
    small = image.slicer[::step, ::step, ::step]
    small.set_qform(small.affine, int(image.header["qform_code"]))
    small.set_sform(small.affine, int(image.header["sform_code"]))
    with tempfile.TemporaryDirectory() as folder:
        small.to_filename(Path(folder, path.name))
        return Path(folder, path.name).read_bytes()


def small_picture(content):
    picture = Image.open(io.BytesIO(content))
    picture.thumbnail((24, 24))
    file = io.BytesIO()
    picture.save(file, picture.format)
    return file.getvalue()


def with_small_pictures(page):
    def shrunk(match):
        return base64.b64encode(small_picture(base64.b64decode(match[0]))).decode()

    return re.sub(r"(?<=;base64,)[\w+/=]+", shrunk, page)


def without_paths(scene):
    """The bytes of a scene, without the temporary folder that Slicer names in each colour table."""
    file = io.BytesIO()
    with zipfile.ZipFile(scene) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.infolist():
            content = old.read(member)
            if member.filename.endswith(".txt"):
                content = re.sub(rb"\S*/saved/_tmp\w+/", b"", content)
            new.writestr(member, content)
    return file.getvalue()


def lightened(path):
    if path.suffix == ".mrb":
        return without_paths(path)
    if path.name.endswith((".nii", ".nii.gz")) and path.parts[0] != "scans":
        return thinned(path)
    if path.suffix in (".png", ".jpg"):
        return small_picture(path.read_bytes())
    if path.suffix == ".html":
        return with_small_pictures(path.read_text("utf-8")).encode()
    return path.read_bytes()


def write_archive():
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(path for path in Path().rglob("*") if path.is_file()):
            content = lightened(path)
            member = tarfile.TarInfo(path.as_posix())
            member.size = len(content)
            member.mtime = MODIFIED
            archive.addfile(member, io.BytesIO(content))


FIXED = "scans/fixed.nii.gz"
MOVING = "scans/person0.nii.gz"
BEFORE = "scans/before.nii.gz"
AFTER = "scans/after.nii.gz"
WRITERS = {
    "scans": write_scans,
    "result": lambda: cictm.register(FIXED, MOVING).save("result"),
    "one_person": lambda: cictm.register(BEFORE, AFTER, "rigid").save("one_person", compress=False),
    "inspection": lambda: cictm.inspect("result/affine.tfm", FIXED, "inspection", moving=MOVING),
    "change": lambda: cictm.change(BEFORE, AFTER, "affine").save("change"),
    "result.mrb": lambda: write_scene("result.mrb", "register", fixed=FIXED, moving=MOVING),
    "change.mrb": lambda: write_scene("change.mrb", "change", fixed=BEFORE, moving=AFTER),
    "cohort": write_cohort,
    "morphometry": lambda: cictm.morphometry(
        "cohort", "age", output="morphometry", labels="scans/labels.nii.gz", permutations=200
    ),
    "template": lambda: cictm.template("scans/two.csv", "template", "affine", rounds=1),
    "visits": lambda: cictm.change_per_year("scans/visits.csv", "visits", "affine"),
    "prepared": write_prepared,
    "run": write_run,
    "evaluation": write_evaluation,
}

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for name, write in WRITERS.items():
        if not Path(name).exists():
            write()
    write_archive()
