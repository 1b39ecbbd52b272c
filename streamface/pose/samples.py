"""Training data for Okada's models: views of a face, labelled with their angles."""

from collections.abc import Sequence

import numpy as np

from streamface.errors import UsageError


class Samples:
    """`count` views of the same `points` landmarks.

    angles: (count, axes) degrees. shapes: (count, points, 2 or 3), with translation and scale
    removed. visible: (count, points), all True by default; the values of an occluded landmark are
    ignored. jets: (count, points, size), complex or magnitudes; required only to learn texture.
    """

    def __init__(
        self,
        angles: np.ndarray,
        shapes: np.ndarray,
        visible: np.ndarray | None = None,
        jets: np.ndarray | None = None,
    ) -> None:
        self.angles, shapes = np.asarray(angles, float), np.asarray(shapes, float)
        if self.angles.ndim != 2 or shapes.ndim != 3 or len(shapes) != len(self.angles):
            raise UsageError(
                "`angles` must be (count, axes) and `shapes` (count, points, dimensions), "
                f"not {self.angles.shape} and {shapes.shape}"
            )
        leading_shape = shapes.shape[:2]
        self.visible = (
            np.ones(leading_shape, bool) if visible is None else np.asarray(visible, bool)
        )
        jets = np.empty((*leading_shape, 0)) if jets is None else np.asarray(jets)
        if self.visible.shape != leading_shape or jets.shape[:-1] != leading_shape:
            raise UsageError(
                f"`visible` and `jets` must have the leading shape {leading_shape}, "
                f"not {self.visible.shape} and {jets.shape[:-1]}"
            )
        self.shapes = np.where(self.visible[..., None], shapes, 0)
        self.jets = np.where(self.visible[..., None], jets, 0)
        if not all(np.isfinite(values).all() for values in (self.angles, self.shapes, self.jets)):
            raise UsageError(
                "`angles`, `shapes` or `jets` contains NaN or infinity: "
                "set `visible` to False for missing landmarks"
            )

    def __len__(self) -> int:
        return len(self.angles)

    def __getitem__(self, selection: np.ndarray | slice) -> Samples:
        return Samples(
            self.angles[selection],
            self.shapes[selection],
            self.visible[selection],
            self.jets[selection],
        )

    @classmethod
    def join(cls, sets: Sequence[Samples]) -> Samples:
        """Concatenate sample sets, such as those of several people."""
        field_names = ("angles", "shapes", "visible", "jets")
        return cls(
            *(np.concatenate([getattr(samples, name) for samples in sets]) for name in field_names)
        )
