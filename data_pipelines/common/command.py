"""How every command runs: logs on standard error, and one message for a user's mistake."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable

from data_pipelines.errors import UserError, describe


def command_parser(module: str, summary: str, overrides: bool = False) -> argparse.ArgumentParser:
    """With `overrides`, `parse_known_args` leaves the `--config.NAME=VALUE` flags over."""
    return argparse.ArgumentParser(
        f"python -m {module}",
        description=summary,
        epilog="--config.NAME=VALUE changes NAME in each config used." if overrides else None,
        allow_abbrev=not overrides,
    )


def run_command(main: Callable[[], None]) -> None:
    # TensorFlow only feeds batches here, so it needs neither its notices nor Keras 3.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    # Imports and tracing make millions of lasting objects, which the default would keep scanning.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    for package in ("skvg_jax", "data_pipelines", "benchmarks", "__main__"):
        logger = logging.getLogger(package)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    _quieten_orbax()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        main()
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would try to flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        sys.exit(error_message(error))


def error_message(error: Exception) -> str:
    if os.environ.get("SKVG_TRACEBACK"):
        return "".join(traceback.format_exception(error))
    if isinstance(error, MemoryError):
        return "error: There is not enough memory for this input."
    known = isinstance(error, UserError | OSError)
    return f"error: {describe(error)}" + ("" if known else "\nSet SKVG_TRACEBACK=1 to see more.")


def _quieten_orbax() -> None:
    """It raises a checkpoint's first error, logs it too, and abandons the arrays still under way.

    Each of those would print a traceback of its own, from another thread or the collector.
    """

    def report(failure: "sys.UnraisableHookArgs") -> None:
        trace = failure.exc_traceback
        module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
        if not module.startswith(("orbax.", "asyncio.")):
            sys.__unraisablehook__(failure)

    sys.unraisablehook = report
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
