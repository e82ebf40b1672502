"""Several hosts, only when asked for. Until then this imports no JAX, which scoring is without."""

import argparse
import contextlib
import itertools
import logging
import os
import sys
import threading
from collections.abc import Iterator

from data_pipelines.common.command import error_message
from data_pipelines.common.progress import progress
from data_pipelines.errors import UserError

_HEARTBEAT_SECONDS = 60
_barriers = itertools.count()
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def hosts(arguments: argparse.Namespace) -> Iterator[None]:
    explicit = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if None in explicit and any(value is not None for value in explicit):
        raise UserError("--coordinator, --num_processes and --process_id go together.")
    if not (arguments.coordinator or arguments.distributed):
        yield
        return

    import jax  # noqa: PLC0415

    # Native collectives print to standard output, which is for results alone.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = results

    jax.config.update("jax_enable_preemption_service", False)  # the trainer handles SIGTERM
    detection = None if arguments.distributed else "deactivate"
    try:
        with _waiting(arguments):
            jax.distributed.initialize(
                *explicit,
                cluster_detection_method=detection,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                initialization_timeout=arguments.wait + 60,
            )
    except ValueError as error:
        raise UserError(f"The hosts could not be found: {error}") from None
    try:
        yield
    except Exception as error:
        print(error_message(error), file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would wait for hosts that may be gone, or waiting for us


@contextlib.contextmanager
def _waiting(arguments: argparse.Namespace) -> Iterator[None]:
    """Gives up before JAX would, since that aborts with a page of native stack."""
    whom = "the other hosts"
    if arguments.coordinator:
        whom = f"all {arguments.num_processes} processes to join at {arguments.coordinator}"
        whom += ", where process 0 should listen" if arguments.process_id else ""

    def give_up() -> None:
        advice = "Check that each was started and can reach process 0, or raise --wait."
        late = UserError(f"Waited {arguments.wait} s for {whom}. {advice}")
        print(error_message(late), file=sys.stderr, flush=True)
        os._exit(1)

    timer = threading.Timer(arguments.wait, give_up)
    timer.daemon = True
    timer.start()
    _log.info("Waiting for %s", whom)
    try:
        with progress(f"Waiting for {whom}"):
            yield
    finally:
        timer.cancel()


def is_first_host() -> bool:
    jax = sys.modules.get("jax")  # a command that has not imported it has no other hosts
    return jax is None or jax.process_index() == 0


def wait_for_hosts(purpose: str) -> None:
    if (jax := sys.modules.get("jax")) and jax.process_count() > 1:
        from orbax.checkpoint import multihost  # noqa: PLC0415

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
