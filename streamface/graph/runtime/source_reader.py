"""Runs the source stage on one source, and guarantees that its last record is a final status."""

import dataclasses
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import cast

from streamface.errors import UsageError
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.planning.plan import Step
from streamface.graph.runtime.chain import wrap_stage_error
from streamface.graph.runtime.renumbering import RecordRenumberer, SourcePosition
from streamface.graph.stage import Context, SourceStage
from streamface.media.sources import Source

INTERRUPTED = "interrupted"


class SourceReader:
    def __init__(
        self, step: Step, source: Source, context: Context, position: SourcePosition
    ) -> None:
        self.source = source
        self._step = step
        self._context = dataclasses.replace(context, source=source.name, live=source.live)
        self._renumberer = RecordRenumberer(source.name, source.live, position)
        self.create_status = self._renumberer.create_status
        self._stage: SourceStage | None = None
        self._is_interrupted = False

    def read_records(self) -> Iterator[SourceRecord]:
        """An exception in the source stage becomes a `failed` status, so other sources continue."""
        if self._context.restarts:
            yield self.create_status("offline", "the worker that reads it was restarted")
        try:
            stage = cast(SourceStage, self._step.create_stage(self._context, self.source.location))
            stage.open()
            with closing(stage):
                self._stage = stage
                final_status = yield from self._read_stage(stage)
        except UsageError:
            raise
        except Exception as error:
            reason = str(wrap_stage_error(self._step.name, "to read", error))
            final_status = self.create_status("failed", reason)
        finally:
            self._stage = None
        if final_status.reason:  # It may quote a file name that is not valid Unicode.
            final_status.reason = final_status.reason.encode(errors="replace").decode()
        yield final_status

    def interrupt(self) -> None:
        self._is_interrupted = True
        if stage := self._stage:
            stage.interrupt()

    def _read_stage(self, stage: SourceStage) -> Generator[SourceRecord, None, SourceStatus]:
        """Yield the records of `stage`, except for the final status, which is returned."""
        renumberer, stage_name, is_live = self._renumberer, self._step.name, self.source.live
        # After a restart, the new stage counts its own `end_s` from 0.
        end_s = (renumberer.index_offset and getattr(stage, "end_s", None)) or math.inf
        # A live source mostly waits for data, which `stage_ms` must not include.
        clock = time.thread_time if is_live else time.perf_counter
        start_s = clock()
        for record in () if self._is_interrupted else stage.read_frames():
            record.live = is_live
            renumberer.renumber_record(record, record.wall)
            if isinstance(record, Frame):
                if (record.t or 0.0) >= end_s:
                    break
                renumberer.advance_position(record, record.wall)
                record.stage_ms[stage_name] = (clock() - start_s) * 1000
            elif record.is_final:
                return record
            yield record
            if self._is_interrupted:
                break
            start_s = clock()
        return self.create_status("ended", INTERRUPTED if self._is_interrupted else None)
