"""Starting JAX: its compilation cache and, only when asked, its distributed runtime."""

import argparse
import contextlib
import itertools
import os
import sys
import traceback
from collections.abc import Iterator

from data_pipelines.errors import UserError

_HEARTBEAT_SECONDS = 60
_barriers = itertools.count()


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="find the other hosts on Cloud TPU or Slurm"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--num_processes", type=int, metavar="N")
    group.add_argument("--process_id", type=int, metavar="I")


def cache_compilations() -> None:
    import jax

    from data_pipelines.storage import cache_folder

    if jax.process_count() > 1:
        # Only process 0 writes the cache, and a host that loads a program can deadlock with one
        # that compiles it. Accelerators may be given a shared cache; CPU processes cannot share.
        if jax.default_backend() == "cpu":
            jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def hosts(arguments: argparse.Namespace) -> Iterator[None]:
    explicit = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if None in explicit and any(value is not None for value in explicit):
        raise UserError("--coordinator, --num_processes and --process_id go together.")
    if not (arguments.coordinator or arguments.distributed):
        yield
        return

    import jax

    # Native collectives print to standard output, which is for results alone.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = results

    jax.config.update("jax_enable_preemption_service", False)  # the trainer handles SIGTERM
    detection = None if arguments.distributed else "deactivate"
    try:
        jax.distributed.initialize(
            *explicit,
            cluster_detection_method=detection,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(f"The hosts could not be found: {error}") from None
    try:
        yield
    except Exception as error:
        known = isinstance(error, UserError | OSError)
        print(f"error: {error}" if known else traceback.format_exc(), file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would wait for hosts that may be gone, or waiting for us


def is_first_host() -> bool:
    jax = sys.modules.get("jax")  # a command that has not imported it has no other hosts
    return jax is None or jax.process_index() == 0


def wait_for_hosts(purpose: str) -> None:
    import jax

    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        # A collective would time out while one host prepares data; this goes by the coordinator.
        key = f"{next(_barriers)}: {purpose}"
        multihost.get_barrier_sync_fn()(key=key, timeout_ms=24 * 3600 * 1000)


@contextlib.contextmanager
def first_host_first(purpose: str) -> Iterator[None]:
    """The first host fills the caches, and the others then find them full."""
    if not is_first_host():
        wait_for_hosts(purpose)
    yield
    if is_first_host():
        wait_for_hosts(purpose)
