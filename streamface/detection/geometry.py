"""The networks' input geometry. Training imports it, so it loads no third-party library."""

# The side of the landmark network's input.
CROP_PX = 96
# The distance between the proposal network's cells.
STRIDE_PX = 8
# The range of ROI sides that are detected in one pyramid level. Levels are an octave apart.
SMALLEST_SIDE_PX, LARGEST_SIDE_PX = 14.0, 34.0
TYPICAL_SIDE_PX = 22.0
