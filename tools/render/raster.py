"""A z-buffer rasteriser. Pixel centres are at integer coordinates, and smaller z is nearer."""

import numba
import numpy as np


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def rasterize(
    vertices: np.ndarray,
    triangles: np.ndarray,
    attributes: np.ndarray,
    width: int,
    height: int,
    single_sided_count: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return per pixel the interpolated `attributes`, the depth, and the triangle index (or -1).

    Back faces are culled among the first `single_sided_count` triangles.
    """
    values = np.zeros((height, width, attributes.shape[1]), np.float32)
    depth = np.full((height, width), 1e9, np.float32)
    triangle_index = np.full((height, width), -1, np.int32)
    for index in range(len(triangles)):
        # Unsigned indices spare Numba's checks for negative ones.
        a, b = np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1])
        c = np.uint32(triangles[index, 2])
        ax, bx, cx = vertices[a, 0], vertices[b, 0], vertices[c, 0]
        ay, by, cy = vertices[a, 1], vertices[b, 1], vertices[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-9 or (area > 0 and index < single_sided_count):
            continue
        left, right = max(int(np.ceil(min(ax, bx, cx))), 0), min(int(max(ax, bx, cx)), width - 1)
        top, bottom = max(int(np.ceil(min(ay, by, cy))), 0), min(int(max(ay, by, cy)), height - 1)
        az, bz, cz = vertices[a, 2], vertices[b, 2], vertices[c, 2]
        inverse_area = 1 / area
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                weight_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) * inverse_area
                weight_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) * inverse_area
                weight_a = 1 - weight_b - weight_c
                if min(weight_a, weight_b, weight_c) < -1e-5:
                    continue
                z = weight_a * az + weight_b * bz + weight_c * cz
                row, column = np.uint32(y), np.uint32(x)
                if z < depth[row, column]:
                    depth[row, column], triangle_index[row, column] = z, index
                    for k in range(attributes.shape[1]):
                        values[row, column, k] = (
                            weight_a * attributes[a, k]
                            + weight_b * attributes[b, k]
                            + weight_c * attributes[c, k]
                        )
    return values, depth, triangle_index
