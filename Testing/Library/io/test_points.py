"""Files of points, as people and programs save them."""

import contextlib
import csv
import json
import random

import numpy as np
import pytest

from cictm import InputError
from cictm.io import markups, points

CLEAN = "name,x,y,z,note\nAC,1.5,-2.25,3,Köln\nPC,-4,5,6.125,-7\n"
LPS = np.array([[1.5, -2.25, 3], [-4, 5, 6.125]])
FCSV = "# Markups fiducial file version = 4.6\n# CoordinateSystem = 0\na,-1.5,2.25,3,0,0,0,1,1,1,0,AC,,\nb,4,-5,6.125\n"
LINE = {"type": "Line", "coordinateSystem": "RAS", "coordinateUnits": ["um", "UCUM", "micrometer"]}
LINE["controlPoints"] = [{"position": position} for position in (LPS * [-1000, -1000, 1000]).tolist()]
JSON = json.dumps({"markups": [LINE | {"measurements": [{"name": "length", "value": 9}]}]})
READERS = {"csv": points.read_table, "fcsv": markups.read_fcsv, "json": markups.read_json}
RAS = LPS * [-1, -1, 1]


def read(folder, text, kind="csv", frame=None, name="points"):
    (folder / f"{name}.{kind}").write_bytes(text.encode())
    return READERS[kind](folder / f"{name}.{kind}", frame=frame)


def with_column(name, first, second=None, table=CLEAN):
    return table.replace("note", name).replace("Köln", first).replace("-7", first if second is None else second)


def with_axes(names):
    return CLEAN.replace("x,y,z", names)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffLandmarks for MNI\r\n\r\n" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        with_axes("X (mm),Y [mm],z in mm").replace("-2.25", "−2.25 mm").replace("1.5", "'+15E-1"),
        CLEAN.replace("note", "p").replace("name", "r"),
        "z,y,x\nmm,mm,mm\n3,-2.25,1.5\nn/a,,\n6.125,5,-4",
        with_column("space", "T1w"),
        with_column("frame", "1", "2"),
        with_column("target space", "MNI152"),
        "Native coordinates (before MNI normalisation)\n" + CLEAN,
        "Targets in patient space, registered with MNI152\n" + CLEAN,
        "Landmarks of patient RAS-012\n" + CLEAN,
        with_column("volume unit", "voxels"),
        with_column("length", "5 cm"),
        CLEAN.replace("AC", "SuM").replace("PC", "SuM"),
        "Marked in ITK-SNAP on DICOM series 3, converted from RAS\n" + CLEAN,
        "Dr Lai, ALS study, patient 3, M, index lesion of 2 cm\nCM and AC-PC targets\n" + CLEAN,
        "Clusters over 10 voxels, 2 mm voxels, voxel size 0.1 x 0.1 x 0.2 cm\n" + CLEAN,
    ],
)
def test_a_table_that_names_no_frame_needs_one(tmp_path, text):
    with pytest.raises(InputError, match=r"--frame ras .* or --frame lps"):
        read(tmp_path, text)
    np.testing.assert_array_equal(read(tmp_path, text, frame="LPS").lps, LPS)
    given = read(tmp_path, text, frame="RAS")
    np.testing.assert_array_equal(given.lps, RAS)
    np.testing.assert_array_equal(read(tmp_path, given.text(RAS + 0.5), frame="RAS").lps, RAS + 0.5)


@pytest.mark.parametrize(
    ("text", "frame", "expected"),
    [
        (with_axes("L,P,S").replace("name", "x"), "LPS mm", LPS),
        (with_axes("r,a,s"), "RAS mm", RAS),
        (with_axes("MNI_x,MNI_y,MNI_z"), "RAS mm", RAS),
        (with_axes("x_MNI152NLin6Asym,y_MNI152NLin6Asym,z_MNI152NLin6Asym"), "RAS mm", RAS),
        (with_axes("x,y,z (RAS)"), "RAS mm", RAS),
        (with_axes("r (cm),a (cm),s (cm)"), "RAS cm", RAS * 10),
        *((with_column("space", cell), "RAS mm", RAS) for cell in ("MNI152", "RAS+", "scanner RAS", "ScanRAS")),
        (with_column("Coordinate system", "right-anterior-superior", ""), "RAS mm", RAS),
        (with_column("coord_space", "DICOM"), "LPS mm", LPS),
        (with_column("space", "MNI152 (LPS)"), "LPS mm", LPS),
        (with_column("Raum", "RAS"), "RAS mm", RAS),
        (with_column("unit", "cm", table=with_axes("l,p,s")), "LPS cm", LPS * 10),
        (with_column("Coordinate units", "µm", table=with_axes("l,p,s")), "LPS um", LPS / 1000),
        (with_axes("l,p,s").replace("AC", ",(cm),(cm),(cm)\nAC"), "LPS cm", LPS * 10),
        ("# CoordinateSystem = RAS\n" + CLEAN, "RAS mm", RAS),
        ("MNI coordinates\n" + CLEAN, "RAS mm", RAS),
        ("Peaks in MNI 152 space (2 mm voxels)\n" + CLEAN, "RAS mm", RAS),
        ("Converted from LPS to RAS, in metres from the origin\n" + CLEAN, "RAS m", RAS * 1000),
        ("Peak voxels (MNI coordinates)\n" + CLEAN, "RAS mm", RAS),
        ("# ANTs points in MNI space\n" + CLEAN, "LPS mm", LPS),
        (with_column("space", "MNI152", table=with_axes("l,p,s")), "LPS mm", LPS),
        ("DICOM coordinates\n" + CLEAN, "LPS mm", LPS),
        ("# frame: LPS\n# units: m\n" + CLEAN, "LPS m", LPS * 1000),
        (CLEAN + "# RAS in cm", "RAS cm", RAS * 10),
    ],
)
def test_a_table_gives_its_points_in_lps_and_is_written_in_its_own_frame_and_unit(tmp_path, text, frame, expected):
    given = read(tmp_path, text)
    assert given.frame == frame
    np.testing.assert_allclose(given.lps, expected)
    again = read(tmp_path, given.text(expected + 0.0123))
    assert again.frame == frame
    np.testing.assert_allclose(again.lps, expected + 0.0123, rtol=0, atol=1e-4)
    if not ("MNI" in text and frame == "RAS mm"):  # a standard space only implies its axes
        with pytest.raises(InputError, match=r"both RAS, by .*, and LPS, by"):
            read(tmp_path, text, frame="LPS" if "RAS" in frame else "RAS")


def test_moved_points_are_not_said_to_be_in_the_space_that_they_left(tmp_path):
    given = read(tmp_path, with_column("space", "MNI152"))
    assert given.text(given.lps).splitlines()[1] == "AC,1.5000,-2.2500,3.0000,RAS"


def test_a_space_that_may_not_be_the_scans_is_taken_only_when_the_user_says_so(tmp_path):
    text = with_column("space", "Talairach", table=with_axes("r,a,s"))
    with pytest.raises(InputError, match=r"'talairach' in the column 'space'.*--frame ras"):
        read(tmp_path, text)
    np.testing.assert_array_equal(read(tmp_path, text, frame="RAS").lps, RAS)


def test_a_bids_table_takes_its_frame_and_unit_from_its_name_and_its_own_sidecar(tmp_path):
    folder = tmp_path / "sub-01" / "ieeg"
    folder.mkdir(parents=True)

    def sidecar(path, system, units):
        path.write_text(json.dumps({"iEEGCoordinateSystem": system, "iEEGCoordinateUnits": units}))

    name = "sub-01_space-ScanRAS_electrodes"
    sidecar(folder / "sub-01_space-Pixels_coordsystem.json", "Pixels", "pixels")
    given = read(folder, CLEAN, name=name)
    np.testing.assert_array_equal(given.lps, RAS)
    assert given.text(RAS).startswith("name,x,y,z,")
    sidecar(tmp_path / "coordsystem.json", "MNI152Lin", "cm")
    np.testing.assert_array_equal(read(folder, CLEAN, name="sub-01_electrodes").lps, RAS * 10)
    sidecar(folder / "sub-01_space-ScanRAS_coordsystem.json", "ScanRAS", "m")
    given = read(folder, CLEAN, name=name)
    np.testing.assert_array_equal(given.lps, RAS * 1000)
    assert given.text(RAS).startswith("name,x (m),")
    with pytest.raises(InputError, match=r"both in mm, by the columns' names, and in m, by 'sub-01_space-ScanRAS_co"):
        read(folder, with_axes("x,y,z (mm)"), name=name)
    with pytest.raises(InputError, match="'captrak' in the file's name"):
        read(folder, CLEAN, name="sub-01_space-CapTrak_electrodes", frame="RAS")
    (folder / "sub-01_space-ScanRAS_coordsystem.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        read(folder, CLEAN, name=name)


def test_other_columns_and_the_decimal_mark_stay_and_formulas_become_text(tmp_path):
    given = read(tmp_path, 'Jane Doe\n=id;x;y;z;t\n007;1,5;2;3;-2,5\n"=A1;B";4;5;6;-1+1\n@x;;;\n', frame="LPS")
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


def test_a_chosen_frame_overrules_the_default_of_markups_but_not_what_they_say(tmp_path):
    unstated = {"fcsv": FCSV.replace("# CoordinateSystem = 0\n", ""), "json": JSON.replace("coordinateSystem", "note")}
    for kind, stated in (("fcsv", FCSV), ("json", JSON)):
        np.testing.assert_allclose(read(tmp_path, unstated[kind], kind).lps, RAS)
        given = read(tmp_path, unstated[kind], kind, frame="RAS")
        np.testing.assert_allclose(read(tmp_path, given.text(given.lps), kind).lps, LPS)
        with pytest.raises(InputError, match="and LPS, by the option --frame"):
            read(tmp_path, stated, kind, frame="LPS")


def test_formulas_in_an_fcsv_become_text(tmp_path):
    given = read(tmp_path, "# columns = id,=2+2\n=1+1,-1,2,3,0,0,0,1,1,1,0,@A1,-x,\n", "fcsv")
    assert given.text(given.lps) == "# columns = id,'=2+2\n'=1+1,-1.0000,2.0000,3.0000,0,0,0,1,1,1,0,'@A1,'-x,\n"


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("csv", "1,2,3\n4,5,6\n", "no header with the columns x,y,z"),
        ("csv", "x,y,z\n", "lists no points"),
        ("csv", "x,y,z,r,a,s\n1,2,3,4,5,6", "more than one set"),
        ("csv", CLEAN.replace("x,y,z", "x (voxels),y (voxels),z (voxels)"), "as 'voxels'"),
        ("csv", with_column("space", "voxel"), "as 'voxel' in the column 'space'"),
        ("csv", "Voxel coordinates\n" + with_axes("r,a,s"), "as 'voxel' in the lines above"),
        ("csv", "MNI152 2 mm voxel indices\n" + CLEAN, "as 'voxel' in the lines above"),
        ("csv", with_column("units", "in"), "as 'in' in the column 'units'"),
        ("csv", with_column("space", "tkrRAS"), "'tkrras' in the column 'space'"),
        ("csv", "Surface RAS\n" + CLEAN, "'surface ras' in the lines above"),
        ("csv", "RAS converted to LPS\n" + CLEAN, "both RAS, by the lines above the header, and LPS"),
        ("csv", "Converted to voxels\n" + with_axes("r,a,s"), "as 'voxels' in the lines above"),
        ("csv", "RAI order\n" + CLEAN, "'rai' in the lines above"),
        ("csv", with_column("space", "MNI152", "native"), "mixes frames or units"),
        ("csv", with_column("unit", "mm", "cm"), "mixes frames or units"),
        ("csv", with_axes("r,a,s (cm)").replace("-4", "-4 mm"), "both in cm, by .* in mm, by line 3"),
        ("csv", "r,a,s\n0.025,-0.02,0.015\n-0.03,0.06,0.04", "seems to be in metres"),
        ("csv", "LPS\n" + with_axes("r,a,s"), "both RAS, by the columns' names, and LPS, by the lines above"),
        ("csv", CLEAN.replace(".", ","), "more cells than columns in line 2"),
        ("csv", "x,y,z,note\n1,5,2,3,\n4,5,6,\n", "more cells than columns in line 2"),
        ("csv", CLEAN.replace("-4", '"-4,000"'), "'-4,000' in line 3"),
        ("csv", CLEAN.replace("-4", ""), "'' in line 3"),
        ("csv", CLEAN.replace("-4", "1e999"), "'1e999' in line 3"),
        ("csv", CLEAN + "Total,-2.5,2.75,9.125", "total in line 4"),
        ("csv", CLEAN + "SUM,-2.5,2.75,9.13", "total in line 4"),
        ("fcsv", "# CoordinateSystem = LPS\nLH,-25,-20,-15,1,1", "3D Slicer shows it as RAS"),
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


@pytest.mark.parametrize(
    ("kind", "sample"), [("csv", with_axes("r,a,s")), ("fcsv", FCSV), ("json", JSON)], ids=list(READERS)
)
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


def test_a_standard_space_yields_to_the_option_and_does_not_settle_a_table_of_ants(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "MNI coordinates\n" + CLEAN, frame="LPS").lps, LPS)
    with pytest.raises(InputError, match="does not say which way"):
        read(tmp_path, "MNI coordinates\nx,y,z,t\n1,2,3,0\n")
