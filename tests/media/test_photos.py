import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from streamface.errors import StreamfaceError
from streamface.media import photos
from streamface.media.photos import read_photo
from tests.support.clips import capture_frames, make_indexed_image, read_image_index

# For each EXIF orientation, the transform from the upright image to the stored pixels.
ORIENTATION_TRANSFORMS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp"])
@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
def test_read_photo_applies_exif_orientation(tmp_path, orientation, suffix):
    upright_image = make_indexed_image(77)
    upright_image[:12, 32:] = (200, 0, 0)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a{suffix}"
    Image.fromarray(ORIENTATION_TRANSFORMS[orientation](upright_image[..., ::-1])).save(
        path, exif=exif, quality=95
    )
    assert np.abs(read_photo(path).bgr().astype(int) - upright_image).mean() < 4


@pytest.mark.parametrize(
    ("pixels", "expected_gray"),
    [
        (np.full((4, 4), 100 << 8, np.uint16), 100),
        (np.full((4, 4, 4), (9, 9, 9, 0), np.uint8), 255),
        (np.full((4, 4, 2), (100, 255), np.uint8), 100),
    ],
)
def test_read_photo_converts_16_bit_and_alpha_to_8_bit(tmp_path, pixels, expected_gray):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").gray == expected_gray).all()


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"), (b"", "not an image")]
)
def test_read_photo_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(StreamfaceError, match=cause):
        read_photo(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore:Image size")  # pytest resets the warning filters.
def test_read_photo_rejects_image_over_pixel_limit(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 12000 12000 255 ")
    with pytest.raises(StreamfaceError, match=f"{photos.MAX_PHOTO_PIXELS:,}"):
        read_photo(tmp_path / "a.pgm")


def test_capture_reads_directory_in_order_and_skips_unreadable_image(tmp_path, caplog):
    for index in (10, 2):
        Image.fromarray(make_indexed_image(index)).save(tmp_path / f"{index}.PNG")
    for name in ("5.jpg", "._2.jpg", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    frames, status = capture_frames(tmp_path)
    assert [(frame.index, frame.file, read_image_index(frame.image.gray)) for frame in frames] == [
        (0, "2.PNG", 2),
        (1, "10.PNG", 10),
    ]
    assert (status.state, status.reason) == ("ended", "Skipped 1 of 3 images as unreadable.")
    assert "5.jpg" in caplog.text


# The main thread uses Pillow directly while another thread is paused inside `read_photo`.
WARNING_SCRIPT = """
import sys, threading, warnings
from PIL import Image
from streamface.media.photos import read_photo

path, thread_names = sys.argv[1], []
warnings.showwarning = lambda *_: thread_names.append(threading.current_thread().name)
barrier = threading.Barrier(2, timeout=60)

class BlockingPath:
    def __fspath__(self):
        barrier.wait()
        barrier.wait()
        return path

Image.MAX_IMAGE_PIXELS = 10
read_photo(path)
assert thread_names == [], thread_names
thread = threading.Thread(target=read_photo, args=[BlockingPath()])
thread.start()
barrier.wait()
Image.open(path).close()
Image.MAX_IMAGE_PIXELS = 11  # Python shows each message only once.
barrier.wait()
thread.join()
assert thread_names == ["MainThread"], thread_names
Image.open(path).close()
assert thread_names == ["MainThread"] * 2, thread_names
"""


def test_read_photo_suppresses_only_its_own_pillow_warnings(tmp_path):
    Image.new("L", (4, 4)).save(path := tmp_path / "a.png")
    command = [sys.executable, "-c", WARNING_SCRIPT, path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
