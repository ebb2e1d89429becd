"""Each scan alone: brain extraction, N4 bias correction, intensity scaling and the affine to MNI152."""
