"""Times programs, each in a process of its own. They may compile together, but run in turns."""

import contextlib
import logging
import math
import multiprocessing
import os
import pkgutil
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workload import Work
from data_pipelines.errors import UserError

_SECONDS_A_REPEAT = 0.25  # quicker calls are queued back to back, as in a training loop

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    side: str  # ours or peers
    work: Work
    setting: str

    def __str__(self) -> str:
        model, training, images, shape, *_ = self.work
        sizes = f"{images}x{shape.stories}x{shape.queries}"
        return f"{model}-{'train' if training else 'eval'}-{sizes}-{self.side}-{self.setting}"


class Timing(NamedTuple):
    queries_per_second: float  # the median
    spread: float  # from the slowest repeat to the fastest, as a share of the median
    compile_seconds: float  # what the warm-up takes beyond later calls
    peak_gigabytes: float
    flop_utilisation: float


class Worker:
    """A process. Once a call fails there, as for want of memory, it ends and every call is None."""

    def __init__(self, name: object) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._name, self._pool = name, ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid: int | None = self._pool.submit(os.getpid).result()

    def __call__(self, function: Callable[..., Any], *arguments: Any, wait: Any = None) -> Any:
        try:
            return self._pid and self._pool.submit(function, *arguments).result(wait)
        except UserError:
            raise
        except Exception as error:  # the other settings and cases are still worth having
            _log.warning("%s is left out: %.300r", self._name, error)
            return self.close()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._pid:
                os.kill(self._pid, signal.SIGKILL)
        self._pid = None
        self._pool.shutdown()


def in_own_process(function: Callable[..., Any], *arguments: Any, wait: float | None = None) -> Any:
    with contextlib.closing(Worker(function.__name__)) as worker:
        return worker(function, *arguments, wait=wait)


@contextlib.contextmanager
def compiled(jobs: Sequence[Job], together: int, wait: float | None) -> Iterator[dict[Job, Worker]]:
    """A worker for each job, warmed up and idle."""

    def start(job: Job) -> Worker:
        worker = stack.enter_context(contextlib.closing(Worker(job)))
        if seconds := worker(_warm_up, job, wait=wait):
            _log.info("%s warmed up in %.0f s", job, seconds)
        return worker

    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(together) as pool:
            workers = dict(zip(jobs, pool.map(start, jobs), strict=True))
        yield workers


def measure(workers: dict[Job, Worker], repeats: int, traces: Path | None) -> dict[Job, Timing]:
    """Repeats are interleaved, so that a change in the machine's speed falls on all alike."""
    for _ in range(repeats):
        for worker in workers.values():
            worker(_repeat)
    timings = {job: timing for job, worker in workers.items() if (timing := worker(_timing))}
    for job, timing in timings.items():
        _log.info("%s: %s", job, timing)
    for job in timings if traces else ():
        workers[job](_trace, traces)
    return timings


class _Stopwatch:
    """A worker's program, and its times so far."""

    def __init__(self, job: Job) -> None:
        self.job, self.times = job, list[float]()
        self.program = pkgutil.resolve_name(f"benchmarks.{job.side}:program")(job.work, job.setting)
        self.accelerated = self.program.device_bytes() is not None
        calls = 3 if self.accelerated else 1  # CUDA graphs take three
        self.warm_up = [self.seconds(1) for _ in range(calls)]
        self.ideal = self.program.ideal_seconds()
        self.program.rest()

    def seconds(self, calls: int, update: bool = True) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = self.program.call(update)
        self.program.wait(result)
        return (time.perf_counter() - start) / calls


_watch: _Stopwatch


def _warm_up(job: Job) -> float:
    global _watch
    _watch = _Stopwatch(job)
    return sum(_watch.warm_up)


def _repeat() -> None:
    """The mean time of a batch, of which one in `parts` ends with an update."""
    calls = math.ceil(_SECONDS_A_REPEAT / _watch.seconds(1)) if _watch.accelerated else 1
    parts = _watch.job.work.parts
    others = (parts - 1) * _watch.seconds(calls, update=False) if parts > 1 else 0
    _watch.times.append((others + _watch.seconds(calls)) / parts)
    _watch.program.rest()


def _timing() -> Timing:
    times, unit = _watch.times, 1 if sys.platform == "darwin" else 1024
    median = statistics.median(times)
    peak = (
        _watch.program.device_bytes() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    )
    compiling = max(sum(_watch.warm_up) - len(_watch.warm_up) * median, 0)
    rate, spread = _watch.job.work.queries / median, (max(times) - min(times)) / median
    return Timing(rate, spread, compiling, peak / 1e9, _watch.ideal / median)


def _trace(folder: Path) -> None:
    with _watch.program.profiler(folder / str(_watch.job)):
        _watch.seconds(1)
    _watch.program.rest()
