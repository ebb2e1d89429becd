"""Training the anatomy network, whose features guide the refinement, on a prepared cohort's labels."""
