"""The 68-point iBUG scheme. Left and right mean the sides of the image, for a frontal face."""

JAW = slice(0, 17)
BROWS = slice(17, 27)
NOSE = slice(27, 36)
LEFT_EYE = slice(36, 42)
RIGHT_EYE = slice(42, 48)
EYES = slice(36, 48)
MOUTH = slice(48, 68)
INNER = slice(17, 68)

POINT_COUNT = 68
NOSE_TIP = 30
LEFT_MOUTH_CORNER = 48
RIGHT_MOUTH_CORNER = 54

# MIRROR_INDICES[i] is the index that point i has in the horizontally flipped image.
MIRROR_INDICES = [
    *range(16, -1, -1), *range(26, 16, -1), 27, 28, 29, 30, 35, 34, 33, 32, 31,
    45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40,
    54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55, 64, 63, 62, 61, 60, 67, 66, 65,
]  # fmt: skip

# A face ROI's side, in units of the landmarks' RMS distance from their 3D centroid.
ROI_SIDE_PER_RADIUS = 3.4
# Landmark weights for the centroid, the ROI's centre, and the face's x and y axes.
ROI_WEIGHTS = [
    [1 / POINT_COUNT] * POINT_COUNT,
    [0.5 / POINT_COUNT + (index in (1, 8, 15, 30)) / 8 for index in range(POINT_COUNT)],
    [(index in (14, 45, 54)) - (index in (2, 36, 48)) for index in range(POINT_COUNT)],
    [{8: 2, 51: 1, 57: 1, 21: -1, 22: -1, 27: -2}.get(index, 0) for index in range(POINT_COUNT)],
]
