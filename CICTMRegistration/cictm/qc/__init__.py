"""Quality control: maps, metrics, hot spots, and the verdict with its limits."""
