"""Transform files are read from any path, though ITK on Windows opens only ASCII ones."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import synthetic
from cictm import InputError
from cictm.geometry.affines import apply_affine
from cictm.io.transforms import read_initial_transform

TURN = synthetic.linear_map(synthetic.rotation(10, 20, 30), (4, 5, 6))


@pytest.fixture
def like_windows(monkeypatch, tmp_path):
    """ITK opens ASCII paths only, and the user's temporary folder is not one. Gives the folder that all users share."""
    read, private, shared = sitk.ReadTransform, tmp_path / "Jürgen", tmp_path / "shared"
    private.mkdir()
    shared.mkdir()
    monkeypatch.setattr(sitk, "ReadTransform", lambda name: read(name.encode("ascii", "replace").decode()))
    monkeypatch.setattr(tempfile, "tempdir", str(private))
    monkeypatch.setenv("PROGRAMDATA", str(shared))
    return shared


def no_links(*_):
    raise PermissionError


@pytest.mark.parametrize("name", ["Köpfe 脳.tfm", "脳.1.mat", "脳.h5", "START.TFM"])
@pytest.mark.parametrize("link", [Path.symlink_to, no_links])
def test_a_transform_is_read_from_any_path_and_nothing_stays(tmp_path, monkeypatch, like_windows, name, link):
    monkeypatch.setattr(Path, "symlink_to", link)
    sitk.WriteTransform(TURN, plain := tmp_path / f"a{Path(name).suffix.lower()}")
    path = plain.rename(tmp_path / name)
    np.testing.assert_allclose(apply_affine(read_initial_transform(path), (7, 8, 9)), TURN.TransformPoint((7, 8, 9)))
    assert path.is_file()
    path.write_text("no transform")
    with pytest.raises(InputError, match=f"{name}' cannot be read"):
        read_initial_transform(path)
    assert not list(like_windows.iterdir())
