"""Tables of visits: when each was, the rate that follows, and running a table."""

import csv
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import cictm
import synthetic
from cictm import InputError, resources
from cictm.__main__ import app
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.workflows.longitudinal.rates import VisitPair, fit_rates
from cictm.workflows.longitudinal.report_rows import table_rows
from cictm.workflows.longitudinal.timepoints import Timepoint, timepoints_by_person


def years_in(folder, column, *cells):
    """Of one person's visits, in the table's order."""
    rows = "".join(f"p;{index}.nii;{cell}\n" for index, cell in enumerate(cells))
    (table := folder / "visits.csv").write_text(f"Subject ID;image;{column}\n{rows}", encoding="utf-8")
    (visits,) = timepoints_by_person(read_scan_table(table), table)
    assert [visit.years for visit in visits] == sorted(visit.years for visit in visits)
    return [visit.years for visit in sorted(visits, key=lambda visit: visit.entry.name)]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("date", ("2022-03-13", "2021-02-01")),
        ("Scan Date", ("2022-03-13T09:30:00Z", "2021/2/1 14:05")),
        ("date", ("20220313", "20210201")),
        ("date", ("13.03.2022", "1.2.2021")),
        ("EXAMDATE", ("3/13/2022", "02/01/2021 2:05 PM")),
        ("date", ("3/13/22", "2/1/21")),
        ("date", ("March 13th, 2022", "1 Feb 2021")),
        ("date", ("13-Mar-22", "01FEB2021")),
        ("acq_time", ("1878-03-13T09:30:00", "1877-02-01T10:00:00")),
        ("Date (DD/MM/YYYY);age", ("13/03/2022;61", "01/02/2021;59")),
        ("date;age;Years (education)", ("2022-03-13;55.5;12", "2021-02-01;55.5;12")),
        ("Date (downloaded);Scan date;months", ("2024-02-01;2022-03-13;6", "2024-01-01;2021-02-01;0")),
        ("Days (since baseline);age", ("405;89+", "0;88")),
        ("years", ("2022.196", "2021.087")),
        ("Age (MRI)", ("61.609", "60.5")),
        ("days", ("400", "-5")),
        ("months", ("13.306", "0")),
        ("Age (months)", ("19.306", "6")),
        ("Age (years)", ("61,609", "60.5 y")),
    ],
)
def test_times_are_read_as_people_write_them(tmp_path, column, cells):
    assert years_in(tmp_path, column, *cells) == pytest.approx([405 / 365.25, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [
        ("date", ("2021-01-01", "01/02/2024"), "'01/02/2024' in line 3 .* two ways"),
        ("date", ("21-03-13", "22-03-14"), "line 2 .* two ways"),
        ("date", ("13/03/2022", "03/14/2023"), "line 3 .* unlike those above"),
        ("date", ("2021-02-01", "2023-02-30"), "line 3 .* no date"),
        ("date", ("2021-02-01", "44256"), "line 3 .* no date"),
        ("date", ("2021-02-01", "n/a"), "line 3 .* has no date"),
        ("age", ("88", "89+"), "line 3 .* plain number"),
        ("age", ("720", "744"), "line 2 .* not in years"),
        ("days", ("0", "1,200"), "line 3 .* plain number"),
        ("years", ("0", "730"), "line 3 .* 730 years after"),
        ("days", ("0", "-999"), "line 3 .* code for a missing"),
        ("age", ("70", "70"), "same age at every visit"),
        ("age;MRI date", ("60;2021-02-01", "61;"), "line 3 .* has no MRI date"),
        (
            "Date (downloaded);Date (scan)",
            ("2024-01-01;2020-01-01", "2024-02-01;2021-01-01"),
            r"'Date \(scan\)' and 'Date \(downloaded\)' disagree",
        ),
        ("age;Years (since diagnosis)", ("60;2", "61;2.08"), r"'age' and 'Years \(since diagnosis\)' disagree"),
        ("date;date", ("2020-01-01;2020-01-01", "2020-02-01;2021-01-01"), "disagree"),
        ("months;age", ("0;60", "1;63"), "'months' and 'age' disagree"),
        ("years;months", ("6;3", "7;9"), "'years' and 'months' disagree"),
        ("Date (downloaded)", ("2024-01-01", "2024-02-01"), "may not say when"),
        ("Age (Monate)", ("6", "18"), "may not say when"),
        ("years", ("2020", "2021"), "calendar years"),
        ("years;age", ("2020;60.9", "2021;61.0"), "'years' and 'age' disagree"),
        ("visit", ("1", "2"), "add a column date"),
    ],
)
def test_a_time_that_is_unclear_is_refused_with_its_line(tmp_path, column, cells, words):
    with pytest.raises(InputError, match=words):
        years_in(tmp_path, column, *cells)


def test_bids_sessions_are_ordered_by_their_own_table(tmp_path):
    for session in ("ses-post", "ses-pre"):
        (folder := tmp_path / "sub-1" / session / "anat").mkdir(parents=True)
        (folder / f"sub-1_{session}_T1w.nii.gz").touch()
    (tmp_path / "participants.tsv").write_text("participant_id\tage\nsub-1\t60\n")
    with pytest.raises(InputError, match=r"sessions\.tsv"):
        timepoints_by_person(read_scan_table(tmp_path), tmp_path)
    (tmp_path / "sub-1/sub-1_sessions.tsv").write_text("session_id\tage\nses-pre\t60.25\nses-post\t62.75\n")
    (visits,) = timepoints_by_person(read_scan_table(tmp_path), tmp_path)
    assert [(visit.years, "pre" in visit.entry.name) for visit in visits] == [(0, True), (2.5, False)]
    for session, date in (("ses-pre", "1877-06-15"), ("ses-post", "1879-12-01")):
        row = f"anat/sub-1_{session}_T1w.nii.gz\t{date}T13:45:30"
        (tmp_path / f"sub-1/{session}/sub-1_{session}_scans.tsv").write_text(f"filename\tacq_time\n{row}\n")
    (visits,) = timepoints_by_person(read_scan_table(tmp_path), tmp_path)
    assert [visit.years for visit in visits] == pytest.approx([0, 899 / 365.25])


def pairs_of(years, volumes):
    visits = [
        Timepoint(time, ScanRecord.from_row({"image": f"{index}.nii"}, Path(), "")) for index, time in enumerate(years)
    ]
    reports = (
        {"brain_volume_change_pct": after - before, "rescan_error_pct": 0.3, "regions": []}
        for before, after in combinations(volumes, 2)
    )
    return [
        VisitPair(*two, Path(), "pass", [], report)
        for two, report in zip(combinations(visits, 2), reports, strict=True)
    ]


def test_the_rate_and_its_error_are_those_of_a_line_through_the_visits():
    years, volumes = [0, 0.5, 2, 4.5], [0, -0.7, -1.1, -3.9]
    (slope, _), covariance = np.polyfit(years, volumes, 1, cov="unscaled")
    person = fit_rates("p", pairs_of(years, volumes))
    assert (person.verdict, person.years) == ("pass", 4.5)
    assert person.rates["Whole brain"] == pytest.approx((slope, 0.3 * np.sqrt(covariance[0, 0] / 2)), abs=1e-4)


def with_regions(pair, source, changes):
    regions = [{"name": name, "change_pct": change, "rescan_error_pct": 1} for name, change in changes.items()]
    return pair._replace(report=pair.report | {"regions_source": source, "regions": regions})


def test_a_segment_named_whole_brain_does_not_replace_the_whole_brain():
    pair = with_regions(pairs_of([0, 2], [0, -1])[0], "given", {"Whole brain": 8, "Whole brain (given)": 6})
    assert [change for _, change, _ in table_rows(pair.report)] == ["-1.00 %", "+8.00 %", "+6.00 %"]
    assert fit_rates("p", [pair]).brain_pct_per_year == -0.5


def test_the_users_region_and_the_networks_of_that_name_have_a_rate_each():
    ab, ac, bc = pairs_of([0, 1, 2], [0, 0, 0])
    pairs = [with_regions(pair, "given", {"Ventricles": 5 * pair.years}) for pair in (ab, ac)]
    rates = fit_rates("p", [*pairs, with_regions(bc, "model-labelled", {"Ventricles": 2})]).rates
    assert {name: rate.change for name, rate in rates.items()} == {
        "Whole brain": 0,
        "Ventricles (given)": 5,
        "Ventricles": 2,
    }


def test_a_region_that_is_cut_off_in_one_visit_has_one_rate():
    names = "Cerebellum", "Cerebellum (part)", "Cerebellum (part)"
    pairs = zip(pairs_of([0, 1, 2], [0, 0, 0]), names, strict=True)
    rates = fit_rates("p", [with_regions(pair, "model-labelled", {name: -pair.years}) for pair, name in pairs]).rates
    assert {name: rate.change for name, rate in rates.items()} == {"Whole brain": 0, "Cerebellum (part)": -1}


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [("age", (60, 62), "whole years"), ("date", ("2020-01-01", "1900-01-01"), "120 years")],
)
def test_doubtful_times_get_check(tmp_path, column, cells, words):
    (table := tmp_path / "visits.csv").write_text(f"subject,image,{column}\np,a.nii,{cells[0]}\np,b.nii,{cells[1]}")
    ((before, after),) = timepoints_by_person(read_scan_table(table), table)
    person = fit_rates("p", [pairs_of([0, 1], [0, -1])[0]._replace(before=before, after=after)])
    assert person.verdict == "check"
    assert words in person.reasons[0]


def test_two_people_under_one_name_get_no_rate():
    ab, *across, cd = pairs_of([0, 1, 2, 3], [0, -1, 0, -4])
    person = fit_rates("p", [ab, *(pair._replace(verdict="fail", report=None) for pair in across), cd])
    assert (person.verdict, person.rates) == ("fail", {})


def test_two_scans_within_days_give_no_rate():
    person = fit_rates("p", pairs_of([0, 0.01], [0, 0.2]))
    assert (person.verdict, person.brain_pct_per_year) == ("error", None)


def test_a_table_gives_change_per_year_and_a_second_run_does_only_what_changed(tmp_path, a_scheduler, monkeypatch):
    head = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    brain = sitk.SmoothingRecursiveGaussian(sitk.Mask(head, sitk.Resample(synthetic.template(), head) > 0), 0.8)

    def write(name, percent, degrees):
        grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (degrees, 5, -degrees))
        scaling = synthetic.linear_map(np.eye(3) * np.exp(-percent / 300), shift=(degrees, 0, 0))
        sitk.WriteImage(synthetic.moved(scaling, grid, brain), tmp_path / name)

    def run():
        options = "--scans", table, "--output", folder, "--scheduler", a_scheduler, "--weights", "none"
        done = CliRunner().invoke(app, ["change", *map(str, options)])
        with (folder / "summary.csv").open(encoding="utf-8") as file:
            return done, {row["subject"]: row for row in csv.DictReader(file)}

    for arguments in (("a.nii", 0, 3), ("b.nii", -1, -6), ("c.nii", -3, 9)):
        write(*arguments)
    name, table, folder = "=1+1/../../x", tmp_path / "visits.csv", tmp_path / "out"
    rows = (
        f"{name},c.nii,2023-05-17",
        f"{name},../{tmp_path.name}/a.nii,2020-05-17",
        f"{name},../gone.nii,2021-05-17",
        "alone,b.nii,",
    )
    table.write_text("\n".join(("subject,image,date", *rows)))
    done, people = run()
    assert (done.exit_code, people["alone"]["verdict"], people[f"'{name}"]["verdict"]) == (3, "error", "check")
    assert "gone.nii' does not exist" in people[f"'{name}"]["reasons"]
    assert float(people[f"'{name}"]["change_pct_per_year"]) == pytest.approx(-1, abs=0.1)

    table.write_text(table.read_text().replace("../gone", "b").replace("2023", "2022"))
    write("b.nii", -1.5, -6)
    done, people = run()
    assert (done.exit_code, people[f"'{name}"]["verdict"]) == (0, "pass")
    assert "measured now: 2. Up to date already: 1." in done.stdout
    assert float(people[f"'{name}"]["change_pct_per_year"]) == pytest.approx(-1.5, abs=0.1)

    (tmp_path / "c.nii").write_bytes((tmp_path / "b.nii").read_bytes())
    monkeypatch.setattr(cictm, "__version__", "99.0")  # a new release alone redoes nothing
    done, people = run()
    assert "measured now: 2. Up to date already: 1." in done.stdout
    assert "scans are the same" in people[f"'{name}"]["reasons"]
    assert all(words in done.stdout for words in ("rescan error ±", "Some scans are stripped"))
    assert all(len(path.relative_to(folder).parts) == 4 for path in tmp_path.rglob("report.json"))
    (folder / "summary.csv").write_text("subject,verdict,mine\nalone,error,call again")
    done, people = run()
    assert (done.exit_code, people["alone"]["mine"]) == (2, "call again")
    assert {path.name for path in tmp_path.iterdir()} == {"a.nii", "b.nii", "c.nii", "visits.csv", "out"}
    texts = [path.read_text(encoding="utf-8") for path in folder.rglob("*") if path.suffix in (".csv", ".json")]
    assert not re.search(r"202\d-05", "".join(texts))
