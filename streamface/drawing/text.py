"""Renders text in any script, using the system fonts that have its glyphs."""

import os
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

MAX_CHARACTERS = 40

_FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "$WINDIR/Fonts",
)
_PREFERRED_FONTS = ("segoeui", "helvetica", "notosans-regular", "dejavusans", "arial")
_UNASSIGNED_CHARACTER = "\U0010fffd"


@lru_cache(maxsize=256)
def render_text_mask(text: str, size_px: int) -> np.ndarray:
    """Return the alpha mask of `text`, from 0 to 255, with a height of 1.5 times `size_px`."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if len(text) > MAX_CHARACTERS:
        text = text[: MAX_CHARACTERS - 1] + "…"
    mask = np.zeros((round(1.5 * size_px), 2 * size_px * (len(text) + 1)), np.uint8)
    baseline = round(1.1 * size_px)
    if runs := _split_font_runs(text):
        image = Image.fromarray(mask)
        drawing, x = ImageDraw.Draw(image), 1.0
        for font_path, run in runs:
            font = _load_font(font_path, size_px)
            drawing.text((x, baseline), run, 255, font, anchor="ls")
            x += font.getlength(run)
        mask = np.asarray(image)
    else:
        # A server may have no fonts. OpenCV's built-in font covers fewer scripts.
        cv2.putText(
            mask, text, (1, baseline), cv2.FONT_HERSHEY_SIMPLEX, size_px / 28, 255, 1, cv2.LINE_AA
        )
    return mask[:, : np.flatnonzero(mask.any(axis=0)).max(initial=0) + 2].copy()


def _split_font_runs(text: str) -> list[tuple[Path, str]]:
    """Split `text` into runs of one font each. Return [] if no font has some character."""
    runs: list[tuple[Path, str]] = []
    for character in text:
        # Spaces, combining marks and joiners continue the run, so words are shaped as a unit.
        continues_run = unicodedata.category(character) in ("Zs", "Mn", "Mc", "Cf")
        if runs and (continues_run or _has_glyph(runs[-1][0], character)):
            runs[-1] = (runs[-1][0], runs[-1][1] + character)
        elif font_path := _find_font(character):
            runs.append((font_path, character))
        else:
            return []
    return runs


@cache
def _find_font(character: str) -> Path | None:
    return next(
        (font_path for font_path in _list_system_fonts() if _has_glyph(font_path, character)), None
    )


def _has_glyph(font_path: Path, character: str) -> bool:
    try:
        font = _load_font(font_path, 16)
        return bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER))
    except OSError:
        return False  # Emoji fonts come in fixed sizes only.


@lru_cache(maxsize=16)
def _load_font(font_path: Path, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_path, size_px)


@cache
def _list_system_fonts() -> list[Path]:
    def get_sort_key(font_path: Path) -> tuple[bool, bool, int, str]:
        name = font_path.stem.lower()
        return name not in _PREFERRED_FONTS, "sans" not in name, len(name), name

    directories = [
        Path(os.path.expandvars(os.path.expanduser(directory))) for directory in _FONT_DIRECTORIES
    ]
    font_paths = [
        font_path for directory in directories for font_path in directory.rglob("*.[ot]t[fc]")
    ]
    return sorted(font_paths, key=get_sort_key)
