"""`cictm.change`: percentage brain volume change (PBVC) between one person's visits."""
