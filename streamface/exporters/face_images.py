"""Exports stored face crops as image files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from streamface.exporters.files import write_result
from streamface.exporters.path_checks import check_output_paths


def write_face_images(
    directory: Path, file_names: Sequence[str], images: Iterable[bytes], overwrite: bool
) -> None:
    """Write encoded `images`, readable by the owner only. An empty image is skipped."""
    paths = [directory.expanduser() / file_name for file_name in file_names]
    check_output_paths(paths, (), overwrite=overwrite)
    for path, image in zip(paths, images, strict=True):
        if image:
            write_result(path, image, private=True)
