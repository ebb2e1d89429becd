"""`cictm.morphometry`: tensor-based morphometry, a voxel-wise GLM with FWE correction by permutation."""
