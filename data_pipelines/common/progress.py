"""Progress on standard error: a bar on a terminal, and elsewhere a line every half minute."""

import contextlib
import logging
import math
import sys
import threading
from collections.abc import Iterable, Iterator

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30.0

_log = logging.getLogger(__name__)
_open: list[threading.Event] = []


@contextlib.contextmanager
def progress(label: str, total: int | None = None, initial: int = 0) -> Iterator[tqdm]:
    """Without a `total`, only the lines are shown. They come even while nothing advances."""
    drawn = total is not None and sys.stderr.isatty()
    layout = "{desc}: {elapsed}" if total is None else None
    delay, done = 1 if drawn else math.inf, threading.Event()
    bar = tqdm(None, label, total, False, initial=initial, delay=delay, bar_format=layout)

    def log_lines() -> None:
        while not done.wait(SECONDS_BETWEEN_LINES):
            if _open[-1:] == [done] and not drawn:  # the innermost speaks for the others
                _log.info(tqdm.format_meter(**bar.format_dict | {"ncols": 0}))

    _open.append(done)
    threading.Thread(target=log_lines, daemon=True).start()
    try:
        yield bar
    finally:
        done.set()
        _open.remove(done)
        bar.close()


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    with progress(label, total) as bar:
        for item in items:
            yield item
            bar.update()
