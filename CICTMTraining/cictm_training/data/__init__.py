"""From a cohort to preprocessed scans on disk, split for training, and their augmentation."""
