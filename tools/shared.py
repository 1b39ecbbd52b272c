"""Paths of the evaluation data and downloadable models; by default, next to the checkout."""

import os
from pathlib import Path

SHARED = Path(os.environ.get("STREAMFACE_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
MODELS = SHARED / "models"
