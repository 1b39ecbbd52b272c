"""Download progress as log messages, for a worker process, whose standard error is a pipe."""

import io
import logging
import threading
from typing import Any, override

from tqdm import tqdm

_INTERVAL_S = 2
_log = logging.getLogger(__name__)


class LoggedProgress(tqdm):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, file=io.StringIO(), mininterval=_INTERVAL_S)

    @override
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self.n and self.total:
            _log.info("Downloaded %.1f of %.1f MB.", self.n / 1e6, self.total / 1e6)


# The default lock is a multiprocessing semaphore, which is reported as leaked when a worker exits.
LoggedProgress.set_lock(threading.RLock())
