"""`cictm.template`: groupwise registration to an unbiased study template."""
