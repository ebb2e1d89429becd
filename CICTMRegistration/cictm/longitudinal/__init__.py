"""Change in one person's brain between visits. `pair` runs the stages for two, and `study` for a table of them."""
