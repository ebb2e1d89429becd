"""Files of points, as people and programs save them."""

import contextlib
import csv
import json
import random

import numpy as np
import pytest

from cictm import InputError
from cictm.files import markups, points

CLEAN = "name,x,y,z,note\nAC,1.5,-2.25,3,Köln\nPC,-4,5,6.125,-7\n"
LPS = np.array([[1.5, -2.25, 3], [-4, 5, 6.125]])
FCSV = "# Markups fiducial file version = 4.6\n# CoordinateSystem = 0\na,-1.5,2.25,3,0,0,0,1,1,1,0,AC,,\nb,4,-5,6.125\n"
LINE = {"type": "Line", "coordinateSystem": "RAS", "coordinateUnits": ["um", "UCUM", "micrometer"]}
LINE["controlPoints"] = [{"position": position} for position in (LPS * [-1000, -1000, 1000]).tolist()]
JSON = json.dumps({"markups": [LINE | {"measurements": [{"name": "length", "value": 9}]}]})
READERS = {"csv": points.read_table, "fcsv": markups.read_fcsv, "json": markups.read_json}


def read(folder, text, kind="csv"):
    (folder / f"points.{kind}").write_bytes(text.encode())
    return READERS[kind](folder / f"points.{kind}")


@pytest.mark.parametrize(
    ("text", "frame"),
    [
        (CLEAN, "LPS"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ","), "LPS"),
        ("\ufeffLandmarks for MNI\r\n\r\n" + CLEAN.replace(",", "\t").replace("\n", "\r\n"), "LPS"),
        (CLEAN.replace("x,y,z", "X (mm),Y [mm],z in mm").replace("-2.25", "−2.25 mm").replace("1.5", "'+15E-1"), "LPS"),
        (CLEAN.replace("x,y,z", "L,P,S").replace("name", "x"), "LPS"),
        (CLEAN.replace("note", "p").replace("name", "r"), "LPS"),
        ("z,y,x\nmm,mm,mm\n3,-2.25,1.5\nn/a,,\n6.125,5,-4", "LPS"),
        (CLEAN.replace("x,y,z", "r,a,s"), "RAS"),
        (CLEAN.replace("x,y,z", "MNI_x,MNI_y,MNI_z"), "RAS"),
        (CLEAN.replace("x,y,z", "x,y,z (RAS)"), "RAS"),
        (CLEAN.replace("note", "Coordinate system").replace("Köln", "RAS"), "RAS"),
        ("# CoordinateSystem = RAS\n" + CLEAN, "RAS"),
    ],
)
def test_a_table_gives_its_points_in_lps_and_is_written_in_its_own_frame(tmp_path, text, frame):
    given = read(tmp_path, text)
    assert given.frame == f"{frame} mm"
    np.testing.assert_array_equal(given.lps, LPS * ([-1, -1, 1] if frame == "RAS" else 1))
    again = read(tmp_path, given.text(given.lps + 0.5))
    assert again.frame == given.frame
    np.testing.assert_array_equal(again.lps, given.lps + 0.5)


def test_other_columns_and_the_decimal_mark_stay_and_formulas_become_text(tmp_path):
    given = read(tmp_path, 'Jane Doe\n=id;x;y;z;t\n007;1,5;2;3;-2,5\n"=A1;B";4;5;6;-1+1\n@x;;;\n')
    assert list(csv.reader(given.text(-given.lps).splitlines(), delimiter=";")) == [
        ["'=id", "x", "y", "z", "t"],
        ["007", "-1,5000", "-2,0000", "-3,0000", "-2,5"],
        ["'=A1;B", "-4,0000", "-5,0000", "-6,0000", "'-1+1"],
        ["'@x", "", "", "", ""],
    ]


def test_markups_are_read_and_written_in_their_own_frame_and_unit(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, FCSV, "fcsv").lps, LPS)
    given = read(tmp_path, JSON, "json")
    np.testing.assert_allclose(given.lps, LPS)
    (line,) = json.loads(given.text(LPS + 1))["markups"]
    assert line["controlPoints"][0]["position"] == [-2500, 1250, 4000]
    assert line["measurements"] == [{"name": "length"}]


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("csv", "1,2,3\n4,5,6\n", "no header with the columns x,y,z"),
        ("csv", "x,y,z\n", "lists no points"),
        ("csv", "x,y,z,r,a,s\n1,2,3,4,5,6", "more than one set"),
        ("csv", CLEAN.replace("x,y,z", "x (voxels),y (voxels),z (voxels)"), "as 'voxels'"),
        ("csv", "LPS\n" + CLEAN.replace("x,y,z", "r,a,s"), "both RAS and LPS"),
        ("csv", CLEAN.replace(".", ","), "more cells than columns in line 2"),
        ("csv", "x,y,z,note\n1,5,2,3,\n4,5,6,\n", "more cells than columns in line 2"),
        ("csv", CLEAN.replace("-4", '"-4,000"'), "'-4,000' in line 3"),
        ("csv", CLEAN.replace("-4", ""), "'' in line 3"),
        ("csv", CLEAN.replace("-4", "1e999"), "'1e999' in line 3"),
        ("csv", CLEAN + "Total,-2.5,2.75,9.125", "total in line 4"),
        ("csv", CLEAN.replace("AC", ",cm,cm,cm\nAC"), "'cm' in line 2"),
        ("fcsv", FCSV.replace("= 0", "= 2"), "neither LPS nor RAS"),
        ("fcsv", FCSV.replace(",6.125", ""), "no point in line 4"),
        ("json", JSON.replace("Line", "ROI"), "cannot be bent"),
        ("json", JSON.replace('"um"', '"pixel"'), "must be in LPS or RAS"),
        ("json", JSON.replace("3000.0", "NaN"), "impossible position"),
        ("json", JSON[:-9], "cut short"),
        pytest.param("json", "[" * 100_000, "damaged", id="deep"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, kind, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text, kind)


def fuzzed(text, chance):
    pieces = [*',;\t|"\n\r\0 #=-.e[]{}:²٣\u2028', "RAS", "x", "null", "true", "1e400", "9" * 400, '""', "[]", "{}"]
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(text) + 1)
        piece = chance.choice([chance.choice(pieces), "", text[chance.randrange(len(text) + 1) :][:12]])
        text = text[:start] + piece + text[start + chance.choice([0, 0, 1, 3, 8]) :]
    return text


@pytest.mark.parametrize(("kind", "sample"), [("csv", CLEAN), ("fcsv", FCSV), ("json", JSON)], ids=list(READERS))
def test_a_fuzzed_file_is_refused_or_can_be_written_and_read_again(tmp_path, kind, sample):
    chance, rounds, accepted = random.Random(0), 600, 0
    for _ in range(rounds):
        given, text = None, fuzzed(sample, chance)
        with contextlib.suppress(InputError):
            given = read(tmp_path, text, kind)
        if given:
            accepted += 1
            again = read(tmp_path, given.text(given.lps / 2), kind)
            np.testing.assert_allclose(again.lps, given.lps / 2, atol=1e-4, err_msg=repr(text))
    assert 0 < accepted < rounds
