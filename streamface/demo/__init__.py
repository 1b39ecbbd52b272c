"""The demo's clips and ground truth. CREDITS.md credits the authors of the head models."""

from pathlib import Path

CLIP_PATH = Path(__file__).parent / "clip.mp4"
GROUND_TRUTH_PATH = Path(__file__).parent / "truth.npz"
"""`angles`, `position`, `landmarks` and `visible`, indexed by frame and head (left, right)."""
ENROLMENT_CLIP_PATH = Path(__file__).parent / "enrolment.mp4"
"""A clip of only the left head, under different lighting."""
PERSON_NAME = "Ada"
