"""How well the log-Jacobians of one person's two scans agree after each is registered to mni152, beside greedy's."""

import sys
import tempfile

import measuring
import numpy as np
import SimpleITK as sitk
from measuring import oasis, print_header, print_row

import cictm
from cictm import resources


def log_jacobian(path, template):
    """In the template's brain, by the benchmark's own scorer."""
    import score

    field = score.field_on(template, score.read_transform(path))
    return np.log(score.volume_change(field, sitk.GetArrayFromImage(template) > 0)[0].clip(1e-3))


def main():
    measuring.skip_without_data()
    sys.path.append(str(measuring.BENCH))
    sys.dont_write_bytecode = True
    template, found = sitk.ReadImage(resources.TEMPLATE), {}
    methods = {
        "default": lambda scan, folder: cictm.register("mni152", scan).save(folder, compress=False),
        "--smoothness 0.4": lambda scan, folder: cictm.register("mni152", scan, smoothness=0.4).save(
            folder, compress=False
        ),
        "greedy": lambda scan, folder: measuring.last_line("peers.py", "greedy", resources.TEMPLATE, scan, folder),
    }
    print_header("1003 and 1023 to mni152", "Correlation", "SD of the log-Jacobian")
    for name, method in methods.items():
        maps = []
        for scan in oasis((1003, 1023), "t1"):
            with tempfile.TemporaryDirectory() as folder:
                method(scan, folder)
                maps.append(log_jacobian(f"{folder}/forward.nii", template))
        found[name] = np.corrcoef(maps)[0, 1]
        print_row(name, f"{found[name]:.3f}", f"{np.std(maps, axis=1).mean():.2f}")
    measuring.conclude({"The maps agree at least as well as greedy's": found["default"] >= found["greedy"]})


if __name__ == "__main__":
    main()
