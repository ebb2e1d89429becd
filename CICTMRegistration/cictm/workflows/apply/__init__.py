"""`cictm.apply`: resampling images and label maps, and transforming points, with a result's transforms."""
