"""The unit of work: one recording, analysed in one process."""

import logging
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, override

import msgspec

from streamface.batch.fingerprints import fingerprint_metadata
from streamface.errors import StreamfaceError
from streamface.frame import SourceRecord
from streamface.graph.planning.paths import escape_template
from streamface.graph.planning.pipeline import Pipeline
from streamface.graph.runtime.supervisor import Run
from streamface.media.sources import Source
from streamface.media.urls import redact_urls

_MAX_WARNING_COUNT = 100
PERSON_IDS_PER_RECORDING = 10**6


class JobResult(msgspec.Struct):
    failed: bool = False
    note: str = ""
    """The reason why the result is failed, damaged or stale."""
    frames: int = 0
    frames_with_faces: int = 0
    tracks: int = 0
    names: list[str] = []
    files: dict[str, str] = {}
    """The staging path of each output, keyed by its suffix."""
    damaged: bool = False
    """Whether frames or images of the recording could not be read."""
    stale: bool = False
    """Whether a file that the stages read has changed since the batch started."""
    warnings: list[str] = []
    """Warnings logged during the analysis, which the parent process displays."""

    person_id_range: int | None = None
    """The index of the recording's range of person ids, if the pipeline assigns them."""

    @property
    def status(self) -> Literal["failed", "damaged", "done"]:
        return "failed" if self.failed else "damaged" if self.damaged else "done"


@dataclass(frozen=True)
class AnalysisJob:
    """The analysis to apply to every recording. It is pickled and sent to the workers."""

    pipeline: Pipeline
    suffixes: dict[str, str]
    """The suffix of each output file, keyed by STAGE.OPTION."""
    staging_directory: Path
    dependencies: dict[Path, str]
    """The `fingerprint_metadata` of each path that the stages read, when the batch started."""
    person_id_ranges: dict[str, int] = field(default_factory=dict)
    """The `JobResult.person_id_range` of each source, by location."""

    def __call__(self, source: Source) -> JobResult:
        collector = _WarningCollector()
        logging.root.addHandler(collector)
        try:
            result = self._analyse_source(source)
        except StreamfaceError as error:
            result = JobResult(failed=True, note=redact_urls(str(error)))
        finally:
            logging.root.removeHandler(collector)
        # The note is displayed separately, and the staging paths are temporary.
        redundant_texts = [text for text in (result.note, str(self.staging_directory)) if text]
        result.warnings = [
            message
            for message in collector.messages
            if not any(text in message for text in redundant_texts)
        ]
        for path, fingerprint in self.dependencies.items():
            if not result.failed and fingerprint_metadata(path) != fingerprint:
                note = f"{path} changed during the batch. Run it again to update this result."
                result.stale, result.note = True, f"{result.note} {note}".strip()
        return result

    def _analyse_source(self, source: Source) -> JobResult:
        """Write to a new staging subdirectory, so that a retry finds no partial file."""
        try:
            directory = Path(tempfile.mkdtemp(dir=self.staging_directory))
        except OSError as error:
            raise StreamfaceError(
                f"Cannot write {self.staging_directory}: {error.strerror}. "
                "Every node needs write access to that directory."
            ) from None
        pipeline, files = self.pipeline.with_single_worker(), {}
        for option, suffix in self.suffixes.items():
            files[suffix] = str(directory / f"{source.name}{suffix}")
            pipeline.set_option(option, escape_template(files[suffix]))
        person_id_range = self.person_id_ranges.get(source.location)
        if person_id_range is not None:
            first_id = int(pipeline.get_options("people").get("first_id", 1))
            first_id += person_id_range * PERSON_IDS_PER_RECORDING
            pipeline.set_option("people.first_id", first_id)
        missing_paths: list[Path] = []

        def check_dependencies(_records: list[SourceRecord]) -> None:
            """Stop if an input is missing: `recognize`, for one, would silently name no one."""
            missing_paths.extend(path for path in self.dependencies if not os.path.exists(path))
            if missing_paths:
                run.stop()

        run = Run(pipeline, [source], check_dependencies if self.dependencies else None)
        outcome = run.execute().sources[source.name]
        if missing_paths:
            raise StreamfaceError(f"{missing_paths[0]} was missing during the analysis.")
        if outcome.complete and not outcome.frame_count:
            # Without frames, the video and report stages write no file.
            raise StreamfaceError("It has no frame between capture.start_s and capture.end_s.")
        return JobResult(
            not outcome.complete,
            outcome.reason or "",
            outcome.frame_count,
            outcome.face_frame_count,
            outcome.track_count,
            sorted(outcome.names),
            # A plugin may declare an output and not write it.
            {suffix: file for suffix, file in files.items() if os.path.exists(file)},
            damaged=outcome.incomplete,
            person_id_range=person_id_range,
        )


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if len(self.messages) < _MAX_WARNING_COUNT:
            self.messages.append(redact_urls(record.getMessage()))
