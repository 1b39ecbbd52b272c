"""The published schema and samples match the definitions in `schema`."""

import json
import re
from pathlib import Path

import jsonschema

from streamface.events import schema

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def test_published_json_schema_is_current():
    """To regenerate it: streamface listen --schema > docs/events.schema.json"""
    published = json.loads((DOCS_DIRECTORY / "events.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == schema.build_json_schema()


def test_events_doc_has_a_valid_sample_of_every_event_type():
    blocks = re.findall(
        r"```json\n(.*?)```", (DOCS_DIRECTORY / "events.md").read_text("utf-8"), re.DOTALL
    )
    samples = [json.loads(block) for block in blocks]
    assert {sample["type"] for sample in samples} > set(schema.BUILT_IN_EVENTS)
    for sample in samples:
        jsonschema.validate(sample, schema.build_json_schema())
        assert schema.to_dict(schema.from_dict(sample)) == sample


def test_identity_event_without_person_decodes_and_encodes_a_null_person():
    common_fields = {"v": 1, "source": "door", "seq": 0, "frame": 0, "t": 0.0, "wall": 1.0}
    fields = {"type": "identity", "track": 0, "name": None, "similarity": None, "matcher": "sface"}
    event = schema.from_dict(common_fields | fields)
    assert schema.to_dict(event) == common_fields | fields | {"person": None}
