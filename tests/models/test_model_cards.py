from pathlib import Path

import pytest

from streamface.models.files import WEIGHTS_DIRECTORY

CARD_DIRECTORY = Path(__file__).parents[2] / "docs/models"
SOURCE_TABLE_HEADER = "| Source | Makers | Use | Terms |"
OPEN_SOURCES = {
    "FairFace": "CC BY 4.0",
    "Flickr flowers": "CC BY 2.0",
    "ICT-FaceKit": "MIT",
    "Intel face-detection-adas-0001": "Apache-2.0",
    "Intel head-pose-estimation-adas-0001": "Apache-2.0",
    "MediaPipe Face Landmarker": "Apache-2.0",
    "Open Images": "CC BY 2.0",
    "UK Parliament portraits": "CC BY 3.0",
    "US Congress portraits": "Public domain",
    "VALID avatars": "MIT",
    "YuNet": "MIT",
}


def test_every_shipped_model_has_a_card():
    cards = "".join(path.read_text(encoding="utf-8") for path in CARD_DIRECTORY.iterdir())
    assert [path.name for path in WEIGHTS_DIRECTORY.iterdir() if path.name not in cards] == []


@pytest.mark.parametrize("card_name", ["coarse-pose", "illumination", "jets"])
def test_card_of_open_model_lists_only_open_sources(card_name):
    card = (CARD_DIRECTORY / f"{card_name}.md").read_text(encoding="utf-8")
    table_rows = card.split(SOURCE_TABLE_HEADER)[1].split("\n\n")[0].splitlines()[2:]
    cell_rows = [row.strip("| ").split(" | ") for row in table_rows]
    terms_by_source = {cells[0]: cells[-1] for cells in cell_rows}
    assert terms_by_source
    assert terms_by_source.items() <= OPEN_SOURCES.items()
