"""Former names of what is in `transforms`."""

from cictm.io import transforms

MappingSource = transforms.TransformOrField
field_of = transforms.field_from_image
read_mapping = transforms.read_transform
