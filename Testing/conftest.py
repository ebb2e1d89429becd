"""Fixtures that several test files share. Those that register run once per session."""

from types import SimpleNamespace

import pytest
import SimpleITK as sitk

import cictm
import clusters
import synthetic
from cictm.kernels import primitives

QUICK = (
    "Library/geometry/",
    "Library/io/",
    "Library/kernels/test_primitives.py",
    "Library/networks/test_swin_unet.py",
    "Library/pipeline/test_two_people.py::test_two_people_at_the_default_settings",
    "Library/qc/",
    "Library/runtime/",
    "Library/test_package.py",
    "CICTMRegistrationLib/test_panel.py",
    "test_docs.py",
)
SLOW_AMONG_THEM = ("test_fuzzed_files.py", "test_xform_codes.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("Testing/").startswith(QUICK) and item.path.name not in SLOW_AMONG_THEM:
            item.add_marker(pytest.mark.quick)


@pytest.fixture
def torch_forms(monkeypatch):
    """Call it to send the CPU down the path that a GPU takes."""
    return lambda: monkeypatch.setattr(primitives, "uses_numba", lambda _tensor: False)


@pytest.fixture(scope="session")
def a_pair(tmp_path_factory):
    """Two scans on different oblique, anisotropic grids. `truth` takes moving points to fixed points."""
    folder = tmp_path_factory.mktemp("scans")
    affine = synthetic.linear_map(synthetic.rotation(8, -5, 12) * [1.08, 0.97, 1.03], shift=(4, -6, 3))
    truth = sitk.CompositeTransform([synthetic.field_transform(synthetic.waves), affine])
    fixed = synthetic.moved(sitk.Transform(), synthetic.oblique_grid((1.2, 1.5, 1.9), (10, -7, 15), flips=(-1, 1, 1)))
    moving = synthetic.moved(truth, synthetic.oblique_grid((1.7, 1.1, 1.4), (-12, 9, 95), extent=(225, 195, 190)))
    pair = SimpleNamespace(fixed=folder / "fixed.nii.gz", moving=folder / "moving.nrrd", truth=truth)
    sitk.WriteImage(fixed, pair.fixed)
    sitk.WriteImage(sitk.Cast(7 * moving, sitk.sitkInt16), pair.moving)
    return pair


@pytest.fixture(scope="session")
def a_result(a_pair):
    return cictm.register(a_pair.fixed, a_pair.moving)


@pytest.fixture(scope="session")
def a_result_folder(a_result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    a_result.save(folder)
    return folder


@pytest.fixture(scope="session")
def a_scheduler(tmp_path_factory, a_result):
    """After a registration, because a process that compiles the kernels rounds differently from one that loads them."""
    with clusters.scheduler_with_two_workers(tmp_path_factory.mktemp("cluster")) as address:
        yield address
