"""`cictm.cohort`: every scan of a study registered to one fixed image."""
