# VoxelMorph on the 2 mm voxels of the cpu recipe.
base: voxelmorph
network:
  spacing_mm: 2
validate_every: 500
