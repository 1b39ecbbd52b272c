from pathlib import Path
from typing import Annotated

import msgspec

from streamface.frame import Frame
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import Stage


class RecognizeStage(Stage):
    """Embeds sampled views with the gallery's matcher, and identifies their tracks."""

    needs = {"crops"}
    uses = {"pose"}
    provides = {"names", "embeddings"}
    provides_on_demand = {"embeddings"}
    emits = {"identity"}

    gallery: Annotated[
        Path | None,
        msgspec.Meta(description="The file that `streamface enroll` wrote."),
        INPUT_PATH,
    ] = None

    def enabled(self) -> bool:
        return self.gallery is not None

    def open(self) -> None:
        self._create_recognizer(dictionaries_path=None)

    def _create_recognizer(self, dictionaries_path: str | None) -> None:
        from concurrent.futures import ThreadPoolExecutor

        from streamface.recognition.recognizer import Recognizer

        self._dictionaries_path = dictionaries_path
        self._recognizer = Recognizer(
            None if self.gallery is None else Path(self.gallery),
            executor=ThreadPoolExecutor(1, "recognize") if self.context.live else None,
            may_be_missing="enrolment" in self.context.provided,
            publishes_embeddings="embeddings" in self.context.needed,
            dictionaries_path=Path(dictionaries_path) if dictionaries_path else None,
        )

    def process(self, frame: Frame) -> None:
        if frame.dictionaries_path != self._dictionaries_path:  # Only on the first frame.
            self._recognizer.close()
            self._create_recognizer(frame.dictionaries_path)
        recognizer = self._recognizer
        is_still = frame.file is not None
        for decision in recognizer.identify_faces(
            frame.faces, frame.t or 0.0, is_still, frame.scene_cut
        ):
            frame.emit("identity", **decision._asdict(), matcher=recognizer.matcher_name)

    def track_ended(self, track: int) -> None:
        self._recognizer.remove_track(track)

    def close(self) -> None:
        self._recognizer.close()
