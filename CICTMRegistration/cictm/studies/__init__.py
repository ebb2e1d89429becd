"""Many scans at once: a cohort against one fixed image, and a study's template."""
