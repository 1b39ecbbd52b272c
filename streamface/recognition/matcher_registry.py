"""Creates a matcher by name, and imports only that matcher's module."""

from functools import cache
from pathlib import Path

from streamface.errors import StreamfaceError
from streamface.models.downloads import SFACE, ModelUnavailableError
from streamface.recognition.matcher import Matcher


@cache
def load_matcher(name: str, dictionaries_path: Path | None = None) -> Matcher:
    """Load the matcher `name` from local files. Only `jets` uses DL-IN's dictionaries."""
    if name == "sface":
        from streamface.recognition.sface import SFaceMatcher, load_network

        load_network()  # A missing model fails here, not at the first face.
        return SFaceMatcher()
    if name == "jets":
        from streamface.recognition.jets import JetMatcher

        return JetMatcher(dictionaries_path)
    raise StreamfaceError(f"there is no matcher named {name}: choose sface or jets")


def fetch_matcher(name: str, download: bool = True) -> Matcher:
    """`load_matcher`, which downloads a missing or corrupt model if `download`."""
    try:
        return load_matcher(name)
    except ModelUnavailableError:
        if not download:
            raise
    SFACE.fetch()
    return load_matcher(name)
