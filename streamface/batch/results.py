"""The output directory: each recording's output files and its completion record."""

import os
import shutil
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

import msgspec

from streamface.batch.fingerprints import compute_digest, fingerprint_recording
from streamface.batch.job import JobResult
from streamface.batch.summary import HEADER, SUMMARY_FILE_NAME, encode_summary, format_row
from streamface.errors import UsageError
from streamface.exporters.files import translate_write_errors, write_result
from streamface.exporters.path_checks import check_output_paths, check_replaceable
from streamface.exporters.provenance import register_result

EVENTS_SUFFIX = ".jsonl"
_COMPLETION_RECORD_VERSION = 2


class _CompletionRecord(msgspec.Struct):
    version: int
    """The results of version 1 were not registered with `register_result`."""
    path: bytes
    content: str
    settings: str
    result: JobResult
    suffixes: list[str] = msgspec.field(default_factory=list, name="endings")
    """The suffixes of the files that were written with these settings."""
    previous_suffixes: list[str] = []
    """The suffixes of the files that only earlier runs wrote."""


class ResultStore:
    """Only the parent process modifies the directory, so each result is committed once."""

    def __init__(
        self, directory: Path, suffixes: Iterable[str], settings_fingerprint: str, overwrite: bool
    ) -> None:
        """Results with a different `settings_fingerprint` are treated as pending."""
        self.directory = directory
        self.summary_path = directory / SUMMARY_FILE_NAME
        self._record_directory = directory / ".done"
        self.staging_directory = self._record_directory / "streamface-staging"
        self.finished_results: dict[Path, JobResult] = {}
        self._suffixes = list(suffixes)
        self._settings_fingerprint = settings_fingerprint
        self._overwrite = overwrite
        self._names: dict[Path, Path] = {}
        self._used_names = {self.summary_path.stem}
        self._content_fingerprints: dict[Path, str] = {}
        self._has_version_1_record = False

    def add_input(self, path: Path, preferred_name: Path) -> Path:
        """Register `path`, and return a result name that is unique across this and earlier runs."""
        content_fingerprint = self._content_fingerprints[path] = fingerprint_recording(path)
        path_digest = compute_digest(os.fsencode(path))[:8]
        name = preferred_name.with_name(f"{preferred_name.name}-{path_digest}")
        record = self._read_completion_record(name)
        if record is None and str(preferred_name).casefold() not in self._used_names:
            candidate = self._read_completion_record(preferred_name)
            # Reuse the results of a moved archive: the content matches, and the old path is gone.
            if (
                candidate is None
                or candidate.path == os.fsencode(path)
                or (candidate.content == content_fingerprint and not os.path.exists(candidate.path))
            ):
                name, record = preferred_name, candidate
        self._names[path] = name
        self._used_names.add(str(name).casefold())
        if record:
            self._has_version_1_record |= record.version == 1
            if (
                (record.content, record.settings)
                == (content_fingerprint, self._settings_fingerprint)
                and not record.result.stale
                and all(self._get_output_path(path, suffix).exists() for suffix in record.suffixes)
            ):
                self.finished_results[path] = record.result
        return name

    def allocate_person_id_ranges(self, paths: Iterable[Path]) -> dict[str, int]:
        """Assign each path its previous range index, or one that no stored result uses."""
        records = map(
            _decode_completion_record, filter(Path.is_file, self._record_directory.glob("*"))
        )
        used_indices = {record.result.person_id_range for record in records if record}
        free_indices = (index for index in count() if index not in used_indices)
        indices = {}
        for path in paths:
            record = self._read_completion_record(self._names[path])
            index = record.result.person_id_range if record else None
            indices[str(path)] = next(free_indices) if index is None else index
        return indices

    def is_result(self, path: Path) -> bool:
        """Return whether an earlier run wrote `path`; results may be in an input directory."""
        if self.directory not in path.parents:
            return False
        relative_path = str(path.relative_to(self.directory))
        candidate_suffixes = (
            path.name[index:] for index in range(1, len(path.name)) if path.name[index] == "."
        )
        for suffix in {*self._suffixes, *candidate_suffixes}:
            name = relative_path.removesuffix(suffix)
            record = self._read_completion_record(Path(name)) if name != relative_path else None
            if record and suffix in record.suffixes + record.previous_suffixes:
                return True
        return path == self.summary_path

    def check_outputs(self, other_inputs: Iterable[Path]) -> None:
        """Raise if an output is an input, is unwritable, or was not written by streamface."""
        outputs = [
            self._get_output_path(path, suffix) for path in self._names for suffix in self._suffixes
        ]
        inputs = [*self._names, *other_inputs]
        check_output_paths([*outputs, self.summary_path], inputs, overwrite=True)
        for path in self._names:
            if path not in self.finished_results:
                self._check_results_replaceable(path)
        self._check_summary_replaceable()

    def clear_staging(self) -> None:
        # Errors are ignored because a disconnected node may still be writing there.
        shutil.rmtree(self.staging_directory, ignore_errors=True)

    def record_result(self, path: Path, result: JobResult) -> None:
        """Move a recording's files to their final paths. A failure keeps its earlier results."""
        if not result.failed:
            try:
                self._check_results_replaceable(path)  # A file may have appeared since the start.
            except UsageError as error:
                result.failed, result.note = True, str(error)
            else:
                self._commit_result(path, result)
        self.finished_results[path] = result

    def write_summary(self, ignored_inputs: Mapping[Path, str]) -> None:
        rows = []
        for path in self._names:
            result = self.finished_results.get(path)
            if result is None:
                rows.append(format_row(path, "waiting", JobResult()))
            else:
                events_path = "" if result.failed else f"{self._names[path]}{EVENTS_SUFFIX}"
                rows.append(format_row(path, result.status, result, events_path))
        rows += [
            format_row(path, "ignored", JobResult(note=note))
            for path, note in ignored_inputs.items()
        ]
        self._check_summary_replaceable()
        write_result(self.summary_path, encode_summary(rows))

    def _commit_result(self, path: Path, result: JobResult) -> None:
        previous_record = self._read_completion_record(self._names[path])
        previous_suffixes = (
            previous_record.suffixes + previous_record.previous_suffixes if previous_record else []
        )
        record = _CompletionRecord(
            _COMPLETION_RECORD_VERSION,
            os.fsencode(path),
            self._content_fingerprints[path],
            self._settings_fingerprint,
            msgspec.structs.replace(result, files={}, warnings=[]),
            list(result.files),
            sorted(set(previous_suffixes) - result.files.keys()),
        )
        record_path = self._get_completion_record_path(self._names[path])
        with translate_write_errors(self.directory):
            record_path.unlink(missing_ok=True)
            for suffix, staged_file in result.files.items():
                output_path = self._get_output_path(path, suffix)
                output_path.parent.mkdir(parents=True, exist_ok=True)
                os.replace(staged_file, output_path)
                register_result(output_path)
            record_path.parent.mkdir(parents=True, exist_ok=True)
            # No atomic write is needed: a truncated record fails to decode, and is ignored.
            record_path.write_bytes(msgspec.msgpack.encode(record))

    def _check_results_replaceable(self, path: Path) -> None:
        if self._overwrite:
            return
        outputs = {suffix: self._get_output_path(path, suffix) for suffix in self._suffixes}
        record = self._read_completion_record(self._names[path])
        if record and record.version == 1:
            # A file that is unmodified since the record was written belongs to that record.
            written_ns = self._get_completion_record_path(self._names[path]).stat().st_mtime_ns
            for suffix in outputs.keys() & record.suffixes:
                status = outputs[suffix].stat() if outputs[suffix].exists() else None
                if status and max(status.st_mtime_ns, status.st_ctime_ns) <= written_ns:
                    del outputs[suffix]
        check_replaceable(outputs.values())

    def _check_summary_replaceable(self) -> None:
        path = self.summary_path
        is_version_1 = (
            self._has_version_1_record and path.is_file() and path.read_bytes().startswith(HEADER)
        )
        if not (self._overwrite or is_version_1):
            check_replaceable([path])

    def _get_output_path(self, path: Path, suffix: str) -> Path:
        return self.directory / f"{self._names[path]}{suffix}"

    def _get_completion_record_path(self, name: Path) -> Path:
        return self._record_directory / compute_digest(os.fsencode(str(name).casefold()))

    def _read_completion_record(self, name: Path) -> _CompletionRecord | None:
        return _decode_completion_record(self._get_completion_record_path(name))


def _decode_completion_record(path: Path) -> _CompletionRecord | None:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=_CompletionRecord)
    except FileNotFoundError, NotADirectoryError, msgspec.DecodeError:
        return None
