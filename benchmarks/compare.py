"""Our queries a second beside the PyTorch peers', at full size, in one run."""

from __future__ import annotations

import functools
import importlib
import json
import logging
import multiprocessing
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING, Any

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.markdown import markdown_table
from data_pipelines.errors import UserError

if TYPE_CHECKING:
    from benchmarks.workload import Timing, Work

CASES = (
    *("kevili_train", "kevili_eval", "levilm_train", "levilm_eval"),
    *("kevili_train_one_query", "kevili_eval_one_query"),
    *("kevili_train_sharing_peer", "kevili_eval_sharing_peer"),
)
OUR_SETTINGS = ("bfloat16", "float32")
PEER_SETTINGS = ("bfloat16", "bfloat16+compile", "float32", "float32+compile")

_log = logging.getLogger(__name__)


def main() -> None:
    parser = command_parser("benchmarks.compare", __doc__)
    parser.add_argument("--format", choices=("markdown", "json"), default="markdown")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--repeats", type=int, default=3, help="timed calls after the warm-up")
    for side, choices in (("our", OUR_SETTINGS), ("peer", PEER_SETTINGS)):
        parser.add_argument(
            f"--{side}_settings",
            nargs="+",
            choices=choices,
            help="the fastest counts (default: those in this machine's faster precision)",
        )
    arguments = parser.parse_args()

    platform, precision = _in_own_process(_machine)
    our_settings = arguments.our_settings or [precision]
    rows = []
    for case in arguments.cases:
        our_work, peer_work = work_of(case, platform != "cpu")
        peer_settings = [precision]
        if platform != "cpu" or peer_work.model != "levilm":  # compiled, it is slower on a CPU
            peer_settings.append(f"{precision}+compile")
        peer_settings = arguments.peer_settings or peer_settings
        our_setting, ours = _fastest("ours", our_work, our_settings, arguments.repeats)
        peer_setting, peer = _fastest("peers", peer_work, peer_settings, arguments.repeats)
        row = {
            "case": case,
            "ours": ours.queries_per_second,
            "peer": peer.queries_per_second,
            "ratio": ours.queries_per_second / peer.queries_per_second,
            "ours_gb": ours.peak_gigabytes,
            "peer_gb": peer.peak_gigabytes,
            "ours_compile_s": ours.compile_seconds,
            "peer_compile_s": peer.compile_seconds,
            "ours_setting": our_setting,
            "peer_setting": peer_setting,
            "platform": platform,
        }
        rows.append({k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in row.items()})
    if arguments.format == "json":
        print(json.dumps(rows, indent=1))
    else:
        print(markdown_table([rows[0], *(row.values() for row in rows)]))


def work_of(case: str, accelerated: bool) -> tuple[Work, Work]:
    """Ours and the peer's, for 16:9 stills. A CPU gets batches that fit 24 GB of memory."""
    from benchmarks.workload import Work
    from data_pipelines.batching.batch import Shape

    model, training = case[:6], "train" in case
    if model == "levilm":
        scenes, singles = (3, 4) if accelerated else (1, 1)
        return (
            Work(model, training, scenes, Shape((768, 1344), 2, 5, 0, 96), (750, 1333)),
            Work(model, training, singles, Shape((750, 1333), 1, 1, 0, 90), (750, 1333)),
        )
    scenes, singles = (6, 64) if accelerated else (6 if training else 1, 8)
    shared = Work(model, training, scenes, Shape((384, 640), 2, 5, 88, 16), (360, 640))
    one_query = shared._replace(images=singles, shape=Shape((384, 640), 1, 1, 88, 16))
    published = one_query._replace(shape=Shape((640, 640), 1, 1, 256, 32))
    return (
        one_query if "one_query" in case else shared,
        shared if "sharing_peer" in case else published,
    )


def _fastest(side: str, work: Work, settings: Sequence[str], repeats: int) -> tuple[str, Timing]:
    timings = {setting: t for setting in settings if (t := _timing(side, work, setting, repeats))}
    if not timings:
        raise UserError(f"No setting of {side} could run {work}. Choose other --cases.")
    return max(timings.items(), key=lambda item: item[1].queries_per_second)


@functools.cache
def _timing(side: str, work: Work, setting: str, repeats: int) -> Timing | None:
    try:
        timing = _in_own_process(_measure, side, work, setting, repeats)
    except BrokenProcessPool:
        _log.warning("%s, %s, %s: killed, most likely for want of memory", side, setting, work)
        return None
    _log.info("%s, %s, %s: %s", side, setting, work, timing)
    return timing


def _in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that each side has the memory and the threads to itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure(side: str, work: Work, setting: str, repeats: int) -> Timing:
    return importlib.import_module(f"benchmarks.{side}").measure(work, setting, repeats)


def _machine() -> tuple[str, str]:
    """The kind of device, and the precision in which it multiplies matrices faster."""
    import jax
    import torch

    if (jax.default_backend() != "cpu") != torch.cuda.is_available():
        raise UserError("Only one of JAX and PyTorch sees an accelerator, which is no comparison.")

    def seconds(precision: str) -> float:
        x = torch.ones(512, 512, dtype=getattr(torch, precision))
        return min(timeit.repeat(lambda: x @ x, number=1))

    precision = "bfloat16" if torch.cuda.is_available() else min(OUR_SETTINGS, key=seconds)
    return jax.local_devices()[0].device_kind, precision


if __name__ == "__main__":
    run_command(main)
