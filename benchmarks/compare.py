"""Our queries a second beside the PyTorch peers', at full size, in one run."""

import json
import math
import timeit
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing import Contest, Job, Timing, in_own_process
from benchmarks.workload import Work
from data_pipelines.batching.batch import Shape
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.markdown import markdown_table
from data_pipelines.errors import UserError

CASES = (
    *("kevili_train", "kevili_eval", "levilm_train", "levilm_eval"),
    *("kevili_train_one_query", "kevili_eval_one_query"),
    *("kevili_train_sharing_peer", "kevili_eval_sharing_peer"),
    "kevili_train_epoch",
)
# By model and training: scenes, and images with one query each, on a CPU and on an accelerator.
_IMAGES = {
    ("kevili", True): ((6, 6), (6, 60)),
    ("kevili", False): ((1, 8), (20, 200)),
    ("levilm", True): ((1, 1), (3, 6)),
    ("levilm", False): ((1, 1), (7, 20)),
}
OUR_SETTINGS = ("bfloat16", "float32")
PEER_SETTINGS = ("bfloat16", "bfloat16+compile", "float32", "float32+compile")


def main() -> None:
    parser = command_parser("benchmarks.compare", __doc__)
    parser.add_argument("--format", choices=("markdown", "json"), default="markdown")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--repeats", type=int, default=5, help="timings after the warm-up")
    parser.add_argument("--check", action="store_true", help="also compare results with the CPU's")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write traces for TensorBoard")
    parser.add_argument("--together", type=int, default=1, help="programs that compile at a time")
    parser.add_argument("--wait", type=float, metavar="S", help="the most that one may compile")
    for side, choices in (("our", OUR_SETTINGS), ("peer", PEER_SETTINGS)):
        parser.add_argument(
            f"--{side}_settings",
            nargs="+",
            choices=choices,
            help="the fastest counts (default: those in this machine's faster precision)",
        )
    arguments = parser.parse_args()

    platform, precision = in_own_process(_machine)
    contests = {}
    for case in arguments.cases:
        our_work, peer_work = work_of(case, platform != "cpu")
        peer_settings = [precision]
        if platform != "cpu" or peer_work.model != "levilm":  # compiled, it is slower on a CPU
            peer_settings.append(f"{precision}+compile")
        contests[case] = (
            [Job("ours", our_work, setting) for setting in arguments.our_settings or [precision]],
            [Job("peers", peer_work, s) for s in arguments.peer_settings or peer_settings],
        )

    def jobs_of(cases: Sequence[str]) -> list[Job]:
        return list(dict.fromkeys(job for case in cases for side in contests[case] for job in side))

    order, found = sorted(contests), {}  # cases that share a program follow one another
    check = partial(in_own_process, _agreement, wait=arguments.wait)
    with Contest(arguments.wait) as contest:
        with ThreadPoolExecutor(arguments.together) as pool:
            checks = pool.map(check, ("kevili", "levilm") if arguments.check else ())
            list(pool.map(contest.start, jobs_of(order) if arguments.together > 1 else ()))
            agreement = list(filter(None, checks))
        for done, case in enumerate(order, 1):
            timings = contest.measure(jobs_of([case]), arguments.repeats, arguments.profile)
            found[case] = _row(case, *contests[case], timings) | {"platform": platform}
            contest.keep_only(jobs_of(order[done:]))
    rows = [found[case] for case in contests]

    for table in filter(None, (rows, agreement)):
        table = [
            {k: float(f"{v:.3g}") if type(v) is float else v for k, v in r.items()} for r in table
        ]
        if arguments.format == "json":
            print(json.dumps(table, indent=1))
        else:
            print(markdown_table([table[0], *(row.values() for row in table)]), end="\n\n")


def _row(case: str, our_jobs: list[Job], peer_jobs: list[Job], timings: dict) -> dict[str, Any]:
    """A side that could run no setting has NaN, and the other cases are still printed."""

    def fastest(jobs: list[Job]) -> tuple[Timing, str]:
        found = [(timings[job], job.setting) for job in jobs if job in timings]
        return max(found, default=(Timing(*[math.nan] * 5), "none ran"))

    (ours, our_setting), (peer, peer_setting) = fastest(our_jobs), fastest(peer_jobs)
    return {
        "case": case,
        "ours": ours.queries_per_second,
        "peer": peer.queries_per_second,
        "ratio": ours.queries_per_second / peer.queries_per_second,
        "spread": max(ours.spread, peer.spread),
        "ours_flop_utilisation": ours.flop_utilisation,
        "ours_gb": ours.peak_gigabytes,
        "peer_gb": peer.peak_gigabytes,
        "ours_compile_s": ours.compile_seconds,
        "peer_compile_s": peer.compile_seconds,
        "ours_setting": our_setting,
        "peer_setting": peer_setting,
    }


def work_of(case: str, accelerated: bool) -> tuple[Work, Work]:
    """Ours and the peer's, for 16:9 stills. A CPU gets batches that fit 24 GB of memory."""
    model, training = case[:6], "train" in case
    scenes, singles = _IMAGES[model, training][accelerated]
    if "epoch" in case:
        scenes, steps = (scenes, 40) if accelerated else (scenes // 2, 1)
    parts = 10 * scenes // singles if training else 1  # as many queries an update as ours
    if model == "levilm":
        return (
            Work(model, training, scenes, Shape((768, 1344), 2, 5, 0, 96), (750, 1333)),
            Work(model, training, singles, Shape((750, 1333), 1, 1, 0, 90), (750, 1333), parts),
        )
    shared = Work(model, training, scenes, Shape((384, 640), 2, 5, 88, 16), (360, 640))
    one_query = shared._replace(images=singles, shape=Shape((384, 640), 1, 1, 88, 16))
    parts = 1 if "one_query" in case else parts
    published = one_query._replace(shape=Shape((640, 640), 1, 1, 256, 32), parts=parts)
    if "epoch" in case:
        return shared._replace(steps=steps), published._replace(steps=steps * parts)
    return (
        one_query if "one_query" in case else shared,
        shared if "sharing_peer" in case else published,
    )


def _agreement(model: str) -> dict[str, Any]:
    from benchmarks.agreement import relative_errors

    return relative_errors(model)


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
