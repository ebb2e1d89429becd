"""Tables as people save them, and BIDS folders."""

import pytest

from cictm import InputError
from cictm.io.scan_table import read_scan_table

CLEAN = "image,subject,site,age,sex,labels\na/1.nii,P1,Köln,63.5,F,a/1_labels.nii\na/2.nii,P2,Oslo,,M,\n"


def read(folder, text):
    (folder / "scans.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_scan_table(folder / "scans.csv")


def details(entries):
    return [(entry, entry.age, entry.sex) for entry in entries]


def test_a_clean_table(tmp_path):
    first, second = read(tmp_path, CLEAN)
    assert (first.image, first.labels, first.mask) == (tmp_path / "a/1.nii", tmp_path / "a/1_labels.nii", None)
    assert (first.subject, first.site, first.age, first.sex) == ("P1", "Köln", 63.5, "F")
    assert (second.age, second.sex, second.labels) == (None, "M", None)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t").replace("63.5", "6.35E+01"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("63.5", "63,5"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        "Our study, by site\n,,,\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("image,subject,site,age,sex", "Image,Subject ID,SITE,Age (years),Gender"),
        CLEAN.replace(",", " , ").replace(" F ", " female ").replace("Oslo , ", "Oslo , n/a"),
        CLEAN.replace("63.5", '"63,5 y"').replace("P1", '"P1"').replace("\n", ',"a note,\nin two lines"\n'),
        CLEAN.replace("\n", "\n,,,years,,\n", 1),
        CLEAN.replace("\n", "\n[file],-,,[y],(F/M),\n", 1),
        CLEAN.replace("\n", "\npath,ID,city,Jahre,F/M,path\n", 1),
        "```csv\n" + CLEAN.replace("\n", "\n,,,-,n/a,\n", 1) + "```",
        CLEAN.replace(",age,", ",Age (MRI),"),
        CLEAN.replace(",age,", ",Age [years],"),
        CLEAN.replace("a/2", CLEAN.partition("\n")[0] + "\na/2"),
    ],
)
def test_other_ways_of_saving_it_give_the_same(tmp_path, text):
    assert details(read(tmp_path, text)) == details(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("image", "file"), "no column named image"),
        (CLEAN.replace("site", "Image"), "more than one column for image"),
        (CLEAN.replace(",F,", ",2,"), "sex '2' in line 2"),
        (CLEAN.replace("63.5", "1963"), "age '1963' in line 2"),
        (CLEAN.replace("63.5", "63,5"), "more cells than columns in line 2"),
        (CLEAN.replace("Köln", '"Köln').replace(".nii", ".mgz"), "quote is not closed in line 2"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("image\n", "lists no scans"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        details(read(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (CLEAN.replace(",age,", ",Age (months),"), "Age (months)"),
        (CLEAN.replace("\n", "\n,,,months,,\n", 1), "age (months)"),
        (CLEAN.replace(",age,", ",Age (at diagnosis),"), "Age (at diagnosis)"),
    ],
)
def test_another_age_is_not_taken_for_the_years_at_the_scan(tmp_path, text, column):
    first, _ = read(tmp_path, text)
    assert first.age is None
    assert first.cells[column] == "63.5"


def test_a_first_row_that_only_lacks_its_image_is_kept(tmp_path):
    first, _ = read(tmp_path, CLEAN.replace("a/1.nii", ""))
    assert (first.subject, first.image) == ("P1", None)


@pytest.mark.parametrize(
    ("text", "people"),
    [
        ("image,site\nx/sub-01_a.nii,Leeds\nx/sub-01_b.nii,Lyon\nx/sub-01_c.nii,leeds", [0, 1, 0]),
        ("image\nsiteA/sub-01/t1.nii\nsiteB/sub-01/t1.nii\nsiteA/sub-01/ses-2/t1.nii", [0, 1, 0]),
        ("image\nstudy/baseline/sub-01/t1.nii\nstudy/Visit 2/sub-01/t1.nii\nother/sub-01/t1.nii", [0, 0, 2]),
        ("image,subject,site\na/sub-01/t1.nii,01,a\nb/sub-01/t1.nii,01,b", [0, 0]),
    ],
)
def test_a_name_in_a_path_holds_only_within_its_site_and_the_guess_is_told(tmp_path, caplog, text, people):
    found = [entry.person for entry in read(tmp_path, text)]
    assert [found.index(person) for person in found] == people
    assert f"taken for {len(set(people))} " in caplog.text


def test_one_person_is_recognised_under_several_spellings(tmp_path):
    entries = read(
        tmp_path, "image,subject\na.nii,007\nb.nii,7\nc.nii,SUB-07\nsub-007_ses-2_T1w.nii,\ne.nii,70\nf.nii,"
    )
    assert [entry.person == entries[0].person for entry in entries] == [True] * 4 + [False] * 2


def test_a_bids_folder_gives_its_t1_scans_with_their_participants_details(tmp_path):
    wanted = [
        "sub-01/ses-a/anat/sub-01_ses-a_T1w.nii.gz",
        "sub-01/ses-b/anat/sub-01_ses-b_T1w.nii",
        "sub-02/anat/sub-02_T1w.nii",
    ]
    others = ["sub-02/anat/sub-02_T2w.nii", "sub-02/anat/sub-02_T1w.json", "sub-02/anat/sub-02_part-phase_T1w.nii"]
    others += [f"{wanted[0]}.md5", f"{wanted[2]}.bak"]
    for name in (*wanted, *others, f"derivatives/x/{wanted[2]}"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "participants.tsv").write_text("participant_id\tage\tsex\nsub-01\t89+\tf\nsub-03\t20\tm\n")
    entries = read_scan_table(tmp_path)
    assert [entry.image for entry in entries] == [tmp_path / name for name in wanted]
    assert [(entry.subject, entry.age, entry.sex) for entry in entries] == [
        *[("sub-01", 89, "F")] * 2,
        ("sub-02", None, ""),
    ]


def bids_folder(folder, tables):
    """One person with three sessions."""
    for number in (1, 2, 3):
        (folder / f"sub-01/ses-{number}/anat").mkdir(parents=True)
        (folder / f"sub-01/ses-{number}/anat/sub-01_ses-{number}_T1w.nii.gz").touch()
    for name, text in ({"participants.tsv": "participant_id,age,sex\nsub-01,60,F"} | tables).items():
        (folder / name).write_text(text.replace(",", "\t") if name.endswith(".tsv") else text)
    return folder


@pytest.mark.parametrize(
    ("tables", "ages"),
    [
        ({"sub-01/sub-01_sessions.tsv": "session_id,age,sex\nses-2,62,n/a\nses-1,60,F\nses-3,n/a,F"}, [60, 62, None]),
        ({"sub-01/sub-01_sessions.tsv": "session_id,age,other\n02,62,ses-1\n3,64,"}, [None, 62, 64]),
        ({"sessions.tsv": "participant_id,session_id,age\nsub-01,ses-2,62\nsub-02,ses-1,9"}, [None, 62, None]),
        ({"participants.tsv": "participant_id,ses,age,sex\n1,1,60,F\n1,2,62,F\n1,3,,F"}, [60, 62, None]),
        (
            {
                "sub-01/sub-01_sessions.tsv": "session_id,age\nses-1,60\nses-2,62\nses-3,64",
                "sub-01/ses-2/sub-01_ses-2_scans.tsv": "filename,age\nanat/sub-01_ses-2_T1w.nii,62.5\nfunc/a.nii,1",
                "sub-01/ses-3/sub-01_ses-3_scans.tsv": "filename,age\nanat/sub-01_ses-3_T1w.nii.gz,n/a",
            },
            [60, 62.5, 64],
        ),
        ({"participants.json": '{"age": {"Units": "months"}}'}, [None] * 3),
    ],
)
def test_in_bids_the_sessions_own_row_wins(tmp_path, tables, ages):
    entries = read_scan_table(bids_folder(tmp_path, tables))
    assert [entry.age for entry in entries] == ages
    assert [entry.sex for entry in entries] == ["F"] * 3


def test_two_rows_that_differ_for_one_participant_are_refused(tmp_path):
    folder = bids_folder(tmp_path, {"participants.tsv": "participant_id,age\nsub-01,60\nsub-01,62"})
    with pytest.raises(InputError, match=r"line 2 .* line 3 .* differ in age"):
        read_scan_table(folder)
