"""The files of an output stage: one for all its sources, or one for each."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TextIO

from msgspec import Meta

from streamface.errors import UsageError
from streamface.exporters.files import LiveFile, RecordingFile, translate_write_errors
from streamface.frame import SourceStatus
from streamface.graph.planning.paths import OUTPUT_PATH, expand_template, has_source_placeholder
from streamface.graph.stage import Context, Stage
from streamface.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from streamface.system.atomic_files import is_special_file
from streamface.system.terminal import write_data


class OutputFiles:
    """Opens, and finally commits or aborts, the files that `template` expands to.

    Pass every status message to `stream_changed`. Devices and pipes are written directly.
    """

    def __init__(
        self,
        template: str | os.PathLike[str],
        context: Context,
        log_pattern: re.Pattern[bytes] | None = None,
    ) -> None:
        """A live output is appended to an existing file that starts with `log_pattern`."""
        self._context = context
        self._log_pattern = log_pattern
        self._is_per_source = has_source_placeholder(template)
        sources = (context.source,) if context.source else context.sources
        self._paths = {source: expand_template(template, source) for source in sources}
        self._states = dict.fromkeys(sources, "waiting")
        self._files: dict[Path, LiveFile | RecordingFile | None] = {}
        self._text_streams: dict[Path, TextIO] = {}
        self._damaged_paths: set[Path] = set()

    def get_working_path(self, source: str) -> Path:
        """Return the path to write to. Close that file before `stream_changed` or `close`."""
        path = self._paths[source]
        if path not in self._files:
            self._files[path] = self._create_file(path)
        file = self._files[path]
        return file.working_path if file else path

    def get_recording_directory(self, source: str) -> Path | None:
        """The directory of the source's file, if that file stays hidden until it is complete."""
        working_path = self.get_working_path(source)
        is_recording = isinstance(self._files[self._paths[source]], RecordingFile)
        return working_path.parent if is_recording else None

    def write_text(self, source: str, text: str, header: str = "") -> None:
        """Append UTF-8 text, after `header` if the file is new. Only a hidden file is buffered."""
        path = self._paths[source]
        with translate_write_errors(path):
            try:
                stream = self._text_streams.get(path) or self._open_text(source, header)
                stream.write(text)
                if not isinstance(self._files[path], RecordingFile):
                    stream.flush()
            except OSError:
                self._damaged_paths.add(path)
                raise

    def stream_changed(self, status: SourceStatus) -> None:
        """Call after writing `status`. A source's own file is finished as soon as it ends."""
        is_unreadable = status.state == "failed" and self._states[status.source] == "waiting"
        self._states[status.source] = "unreadable" if is_unreadable else status.state
        if status.is_final and self._is_per_source:
            self._finish_file(self._paths[status.source], run_failed=False)

    def close(self, run_failed: bool) -> None:
        with ExitStack() as stack:
            for path in self._files:
                stack.callback(self._finish_file, path, run_failed)

    def _list_sources(self, path: Path) -> list[str]:
        return [source for source, source_path in self._paths.items() if source_path == path]

    def _create_file(self, path: Path) -> LiveFile | RecordingFile | None:
        if is_special_file(path):
            return None
        if self._context.has_live_source(self._list_sources(path)):
            return LiveFile(path, self._log_pattern)
        return RecordingFile(path, self._context.overwrite)

    def _open_text(self, source: str, header: str) -> TextIO:
        path, working_path = self._paths[source], self.get_working_path(source)
        if isinstance(self._files[path], RecordingFile):
            self._context.remove_if_killed(working_path)
        stream = self._text_streams[path] = working_path.open("a", encoding="utf-8", newline="")
        if not (stream.seekable() and stream.tell()):
            stream.write(header)
        return stream

    def _finish_file(self, path: Path, run_failed: bool) -> None:
        if path not in self._files:
            return
        file, should_commit = self._files.pop(path), False
        try:
            with translate_write_errors(path):
                if path in self._text_streams:
                    self._text_streams.pop(path).close()
            should_commit = self._should_commit(path, run_failed)
        finally:
            if isinstance(file, LiveFile):
                file.close()
            elif file and should_commit:
                file.commit()
            elif file:
                file.abort()

    def _should_commit(self, path: Path, run_failed: bool) -> bool:
        if path in self._damaged_paths:
            return False
        states = {self._states[source] for source in self._list_sources(path)}
        if states == {"ended"}:
            return True
        # No source's output is truncated if the others were unreadable, or skipped on a signal.
        # Such a file may take an unused name, but does not replace a result.
        accepted_states = {"ended", "unreadable"} | (set() if run_failed else {"waiting"})
        return states <= accepted_states and not path.exists()


class TextOutput:
    """Text for a stage's files or, with the path `-`, for standard output.

    Each file begins with `header`.
    """

    def __init__(
        self,
        path: str,
        context: Context,
        header: str = "",
        log_pattern: re.Pattern[bytes] | None = None,
    ) -> None:
        self._header = header
        self._files = None if path == "-" else OutputFiles(path, context, log_pattern)
        if self._files is None and not context.restarts:
            self.write("", header)

    def get_recording_directory(self, source: str) -> Path | None:
        if self._files is None:
            return None
        self.write(source, "")  # Registers the hidden file for removal after a kill.
        return self._files.get_recording_directory(source)

    def write(self, source: str, text: str) -> None:
        if self._files:
            self._files.write_text(source, text, self._header)
            return
        # As bytes, so that neither the locale nor Windows line ends change the data.
        # Not to `sys.stdout`, which is redirected to keep plugins' prints out of the data.
        assert sys.__stdout__
        write_data(sys.__stdout__, text.encode())

    def stream_changed(self, status: SourceStatus) -> None:
        if self._files:
            self._files.stream_changed(status)

    def close(self, run_failed: bool) -> None:
        if self._files:
            self._files.close(run_failed)


class TextStage(Stage):
    """A stage that writes the events of all sources as text."""

    needs = {"events"}
    shared = True
    manages_outputs = True
    path: Annotated[
        str | None,
        Meta(description="The file, or - for standard output. May contain {source}."),
        OUTPUT_PATH,
    ] = None

    def enabled(self) -> bool:
        # In `--csv *.mp4`, the first match may be a video that streamface wrote.
        suffix = Path(self.path or "").suffix.lower()
        if suffix in VIDEO_SUFFIXES | IMAGE_SUFFIXES and not self.context.overwrite:
            raise UsageError(
                f"The text output {self.path} has the suffix of a video or an image. If it is a "
                "source, specify the output's path first. To write text there, add --overwrite."
            )
        return bool(self.path)

    def close(self) -> None:
        self._output.close(self.run_failed)

    def _open_output(self, header: str = "", log_pattern: re.Pattern[bytes] | None = None) -> None:
        assert self.path
        self._output = TextOutput(self.path, self.context, header, log_pattern)
