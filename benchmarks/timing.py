"""Times programs, each in a process of its own. They may compile together, but run in turns."""

import contextlib
import logging
import math
import multiprocessing
import os
import pkgutil
import re
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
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
        task = "epoch" if self.work.steps else "train" if training else "eval"
        return f"{model}-{task}-{sizes}-{self.side}-{self.setting}"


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
        self.lacked_memory = False

    def __call__(self, function: Callable[..., Any], *arguments: Any, wait: Any = None) -> Any:
        try:
            return self._pid and self._pool.submit(function, *arguments).result(wait)
        except UserError:
            raise
        except Exception as error:  # the other settings and cases are still worth having
            _log.warning("%s failed: %.300r", self._name, error)
            self.lacked_memory = bool(
                re.search("out of memory|_ALLOC_|EXHAUSTED", str(error), re.I)
            )
            return self.close()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._pid:
                os.kill(self._pid, signal.SIGKILL)
        self._pid = None
        self._pool.shutdown()


def in_own_process(function: Callable[..., Any], *arguments: Any, wait: float | None = None) -> Any:
    with contextlib.closing(Worker(function.__name__)) as worker:
        result = worker(function, *arguments, wait=wait)
    _log.info("%s", result)
    return result


class Contest(contextlib.ExitStack):
    """Keeps each job's worker warm and idle until its last case is over."""

    def __init__(self, wait: float | None) -> None:
        super().__init__()
        self._wait, self._workers = wait, dict[Job, Worker]()

    def start(self, job: Job, smaller: bool = False) -> None:
        work = job.work
        if smaller:
            parts = 2 * work.parts if work.training else 1
            work = work._replace(images=work.images // 2, parts=parts, steps=2 * work.steps)
        run = job._replace(work=work)
        self._workers[job] = worker = self.enter_context(contextlib.closing(Worker(run)))
        if seconds := worker(_warm_up, run, wait=self._wait):
            _log.info("%s warmed up in %.0f s", run, seconds)

    def measure(self, jobs: Sequence[Job], repeats: int, traces: Path | None) -> dict[Job, Timing]:
        """Repeats are interleaved, so that a change in the machine's speed falls on all alike."""
        for job in jobs:
            # What found no memory in company may find it now, or else with half its batch.
            if job not in self._workers or self._workers[job].lacked_memory:
                self.start(job)
            if self._workers[job].lacked_memory and job.side == "peers" and job.work.images > 1:
                self.start(job, smaller=True)
        for _ in range(repeats):
            for job in jobs:
                self._workers[job](_repeat)
        timings = {job: timing for job in jobs if (timing := self._workers[job](_timing, repeats))}
        for job, timing in timings.items():
            _log.info("%s: %s", job, timing)
            if traces:
                self._workers[job](_trace, traces)
        return timings

    def keep_only(self, jobs: Sequence[Job]) -> None:
        for job in self._workers.keys() - jobs:
            self._workers.pop(job).close()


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
    parts = 1 if _watch.job.work.steps else _watch.job.work.parts  # an epoch has both kinds
    others = (parts - 1) * _watch.seconds(calls, update=False) if parts > 1 else 0
    _watch.times.append((others + _watch.seconds(calls)) / parts)
    _watch.program.rest()


def _timing(repeats: int) -> Timing:
    times, unit = _watch.times[-repeats:], 1 if sys.platform == "darwin" else 1024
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
