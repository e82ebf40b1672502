"""Runs the product's commands as a user would."""

import atexit
import io
import os
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def call(command, *arguments):
    """The standard output of a command's module, run in this process."""
    with mock.patch("sys.argv", ["", *map(str, arguments)]), redirect_stdout(io.StringIO()) as out:
        command.main()
    return out.getvalue()


def start(module, *arguments, devices=1, program=None, variables=(), **options):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    process = subprocess.Popen(
        [*(program or [sys.executable, "-m", module]), *map(str, arguments)],
        cwd=ROOT,
        env=environment | dict(variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    atexit.register(process.kill)  # in case its test fails first
    return process


def finish(process, seconds=600):
    try:
        return process.communicate(timeout=seconds)
    finally:
        process.kill()


def run(module, *arguments, **options):
    """The standard output of a command that must succeed."""
    process = start(module, *arguments, **options)
    output, errors = finish(process)
    assert process.returncode == 0, errors
    return output


def refusal(module, *arguments, **options):
    """The message of a command that must fail cleanly."""
    process = start(module, *arguments, **options)
    output, errors = finish(process)
    assert process.returncode == 1, errors
    assert "Traceback" not in errors
    assert not output
    return errors
