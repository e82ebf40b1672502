"""Times programs, each in a process of its own. They may compile together, but are timed alone."""

import fcntl
import logging
import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workload import Work
from data_pipelines.errors import UserError

_SECONDS_A_REPEAT = 0.5  # quicker calls are queued back to back, as in a training loop

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    side: str  # ours or peers
    work: Work
    setting: str


class Timing(NamedTuple):
    queries_per_second: float  # the median
    spread: float  # from the slowest repeat to the fastest, as a share of the median
    compile_seconds: float  # what the warm-up takes beyond later calls
    peak_gigabytes: float
    flop_utilisation: float


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """None if it fails, as for want of memory."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            result = pool.submit(function, *arguments).result()
        except UserError:
            raise
        except Exception as error:  # the other settings and cases are still worth having
            _log.warning("%s failed: %.300r", arguments[:1], error)
            return None
    _log.info("%s: %s", ", ".join(map(str, arguments[:1])) or "Machine", result)
    return result


def measure(job: Job, repeats: int, lock: str, profiles: Path | None) -> Timing:
    turn = os.open(lock, os.O_RDONLY)  # held until the process ends
    fcntl.flock(turn, fcntl.LOCK_SH)
    program = pkgutil.resolve_name(f"benchmarks.{job.side}:program")(job.work, job.setting)

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = program.call()
        program.wait(result)
        return (time.perf_counter() - start) / calls

    accelerated = program.device_bytes() is not None
    warm_up = [seconds(1) for _ in range(3 if accelerated else 1)]  # CUDA graphs take three
    ideal = program.ideal_seconds()
    program.rest()
    fcntl.flock(turn, fcntl.LOCK_EX)
    calls = max(1, round(_SECONDS_A_REPEAT / min(seconds(1), seconds(1)))) if accelerated else 1
    times = [seconds(calls) for _ in range(repeats)]
    if profiles:
        name = f"{job.work.model}-{job.work.queries}-{'train' if job.work.training else 'eval'}"
        with program.profiler(profiles / f"{name}-{job.side}-{job.setting}"):
            seconds(1)
    median, unit = statistics.median(times), 1 if sys.platform == "darwin" else 1024
    peak = program.device_bytes() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    spread, compiling = (max(times) - min(times)) / median, sum(warm_up) - len(warm_up) * median
    return Timing(job.work.queries / median, spread, max(compiling, 0), peak / 1e9, ideal / median)
