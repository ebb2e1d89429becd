"""Tables as people save them, and BIDS folders."""

import pytest

from cictm import InputError
from cictm.listing import read_cohort

CLEAN = "image,subject,site,age,sex,labels\na/1.nii,P1,Köln,63.5,F,a/1_labels.nii\na/2.nii,P2,Oslo,,M,\n"


def read(folder, text):
    (folder / "scans.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cohort(folder / "scans.csv")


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


def test_an_age_in_months_is_not_taken_for_one_in_years(tmp_path):
    first, _ = read(tmp_path, CLEAN.replace(",age,", ",Age (months),"))
    assert (first.age, first.cells["Age (months)"]) == (None, "63.5")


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
    for name in (*wanted, *others, f"derivatives/x/{wanted[2]}"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "participants.tsv").write_text("participant_id\tage\tsex\nsub-01\t89+\tf\nsub-03\t20\tm\n")
    entries = read_cohort(tmp_path)
    assert [entry.image for entry in entries] == [tmp_path / name for name in wanted]
    assert [(entry.subject, entry.age, entry.sex) for entry in entries] == [
        *[("sub-01", 89, "F")] * 2,
        ("sub-02", None, ""),
    ]
