"""A former name of `label_maps.read_layers`."""

from functools import partial

from cictm.io.label_maps import read_layers

read_segmentation = partial(read_layers, role="label map")
