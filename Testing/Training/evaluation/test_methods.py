"""The methods that `evaluate` compares, each alone."""

from dataclasses import replace
from importlib.util import find_spec

import pytest

from cictm.networks.config import Box
from cictm_training.data.prepared_cohort import scan_file
from cictm_training.evaluation import methods
from cictm_training.scoring.cases import Case


@pytest.mark.skipif(not find_spec("ants"), reason="needs the extra ants")
def test_ants_gives_two_fields_that_align_a_pair_and_invert_each_other(a_cohort, tmp_path):
    case = Case.load(*(scan_file(a_cohort.folder, record.key) for record in a_cohort.records[:2]))
    case = replace(case, box=Box((128, 192, 128), spacing_mm=4))
    aligned = case.score(methods.ants_syn(tmp_path, case), ("ncc",))
    assert aligned["ncc"] > case.score(methods.affine(case), ("ncc",))["ncc"] + 0.01
    assert aligned["inverse_error_mm"] < 0.3
    assert not list(tmp_path.iterdir())
