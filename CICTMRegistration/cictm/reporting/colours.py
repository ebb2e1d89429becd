"""The colour scales of the maps, in the report and in Slicer. All stay readable with red-green colour blindness."""

Colour = tuple[float, float, float]

DISPLACEMENT = [(0.12, 0.04, 0.35), (0.62, 0.14, 0.48), (0.96, 0.50, 0.14), (1.0, 0.97, 0.45)]
LOG_JACOBIAN = [(0.05, 0.28, 0.85), (1.0, 1.0, 1.0), (0.85, 0.08, 0.08)]
MISMATCH = [(0.0, 0.45, 0.55), (0.2, 0.85, 0.5), (1.0, 1.0, 0.1)]
DIFFERENCE = [(0.1, 0.8, 1.0), (0.25, 0.25, 0.25), (1.0, 0.65, 0.1)]
DIFFERENCE_END_PCT = 50
CHANGE_END_PCT = 10  # of the volume, on the scale of the log-Jacobian
