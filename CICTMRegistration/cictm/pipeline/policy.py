"""How a pair is registered, given its type: intra- or inter-subject, in one contrast or multimodal."""

from typing import NamedTuple

from cictm.options import RegistrationOptions
from cictm.pipeline.pair_type import MOST_DRIFT_MM, PairType


class Policy(NamedTuple):
    """What the options ask for, as far as it suits a pair. The defaults are those for two people's T1 scans."""

    smoothness: float | None  # of the deformable optimisation, if that is to run
    deformable: bool = True
    rigid_result: bool = False  # the intra-subject rigid fit replaces the first linear fit
    match_contrast: bool = False
    anatomy_features: bool = True
    ssd_term: bool = True  # only between two people's T1 scans must a brighter tissue be another tissue


def choose_policy(pair_type: PairType, options: RegistrationOptions) -> Policy:
    """The one place where the type of a pair changes what is done with it."""
    # Between one person's contrasts, a warp would follow the contrast more than the anatomy.
    deformable = options.deformable and not (pair_type.same_person and pair_type.contrasts_differ)
    nearly_rigid = pair_type.same_person and pair_type.drift_mm <= MOST_DRIFT_MM
    optimises = deformable and options.method == "refined"
    return Policy(
        smoothness=options.smoothness * pair_type.smoothness_factor if optimises else None,
        deformable=deformable,
        rigid_result=nearly_rigid and not deformable and options.method != "affine",
        match_contrast=pair_type.contrasts_differ,
        anatomy_features=options.uses_features and pair_type.two_t1_people,
        ssd_term=pair_type.two_t1_people,
    )
