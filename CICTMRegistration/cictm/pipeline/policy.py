"""How a pair is registered, given its type: two people, or one patient's sequences or visits."""

from typing import NamedTuple

from cictm.options import RegistrationOptions
from cictm.pipeline.pair_type import PairType


class Policy(NamedTuple):
    """What the options ask for, as far as it suits a pair. The defaults are those for two people."""

    smoothness: float | None  # of the deformable optimisation, if that is to run
    deformable: bool = True
    rigid: bool = False  # the intra-subject rigid fit replaces the first linear fit
    synthetic_t1: bool = True  # stands in for any other contrast
    excludes_lesions: bool = True
    anatomy_features: bool = True
    ssd_term: bool = True  # only between two people must a brighter tissue be another tissue


def choose_policy(pair_type: PairType, options: RegistrationOptions) -> Policy:
    """The one place where the type of a pair changes what is done with it."""
    people = pair_type.kind == "people"
    # Between one patient's sequences, a warp would follow the contrast more than the anatomy.
    deformable = options.deformable and pair_type.kind != "sequences"
    optimises = deformable and options.method == "refined"
    return Policy(
        smoothness=options.smoothness * pair_type.smoothness_factor if optimises else None,
        deformable=deformable,
        rigid=not people and options.method != "affine" and (pair_type.contrasts_differ or not deformable),
        synthetic_t1=people or pair_type.contrasts_differ,
        # Within one person, the change of a lesion must show, and features would add false change.
        excludes_lesions=people and deformable and options.lesions == "auto",
        anatomy_features=people and options.uses_features,
        ssd_term=people and pair_type.comparable_as_t1,
    )
