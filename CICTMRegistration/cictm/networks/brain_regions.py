"""Coarse groups of the anatomy network's regions, by DLMUSE's label numbers."""


def _sides(*right: int) -> tuple[int, ...]:
    return tuple(label + side for label in right for side in (0, 1))


# A lobe is its white matter and its cortex.
GROUPS = {
    "Ventricles": (4, *_sides(49, 51)),
    "Left hippocampus": (48,),
    "Right hippocampus": (47,),
    "Deep grey matter": (23, 30, *_sides(36, 55, 57, 59)),
    "Frontal lobes": _sides(81, 104, 112, 118, 120, 124, 136, 140, 142, 146, 150, 152, 162, 164, 178, 182, 186, 190)
    + _sides(192, 204),
    "Parietal lobes": _sides(85, 106, 148, 168, 174, 176, 194, 198),
    "Temporal lobes": _sides(87, 116, 122, 132, 154, 170, 180, 184, 200, 202, 206),
    "Occipital lobes": _sides(83, 108, 114, 128, 134, 144, 156, 160, 196),
    "Cerebellum": (*_sides(38, 40), 71, 72, 73),
    "Brain stem": (35,),
}
