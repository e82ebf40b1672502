"""Our queries a second beside the PyTorch peers', at full size, in one run."""

import json
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.timing import Job, Timing, in_own_process, measure
from benchmarks.workload import Work
from data_pipelines.batching.batch import Shape
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.markdown import markdown_table
from data_pipelines.errors import UserError

CASES = (
    *("kevili_train", "kevili_eval", "levilm_train", "levilm_eval"),
    *("kevili_train_one_query", "kevili_eval_one_query"),
    *("kevili_train_sharing_peer", "kevili_eval_sharing_peer"),
)
OUR_SETTINGS = ("bfloat16", "float32")
PEER_SETTINGS = ("bfloat16", "bfloat16+compile", "float32", "float32+compile")


def main() -> None:
    parser = command_parser("benchmarks.compare", __doc__)
    parser.add_argument("--format", choices=("markdown", "json"), default="markdown")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--repeats", type=int, default=3, help="timings after the warm-up")
    parser.add_argument("--check", action="store_true", help="also compare results with the CPU's")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write traces for TensorBoard")
    parser.add_argument("--together", type=int, default=1, help="programs that compile at a time")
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
    jobs = list(dict.fromkeys(job for ours, peers in contests.values() for job in ours + peers))

    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(arguments.together) as pool:

        def timed(job: Job) -> Timing | None:
            return in_own_process(measure, job, arguments.repeats, lock.name, arguments.profile)

        models = ("kevili", "levilm") if arguments.check else ()
        checks = pool.map(lambda model: in_own_process(_agreement, model, lock.name), models)
        timings = dict(zip(jobs, pool.map(timed, jobs), strict=True))
        agreement = list(checks)
        if arguments.together > 1:  # what found no memory in company may find it alone
            timings = {job: timing or timed(job) for job, timing in timings.items()}

    rows = [
        _row(case, *sides, timings) | {"platform": platform} for case, sides in contests.items()
    ]
    for table in filter(None, (rows, list(filter(None, agreement)))):
        table = [
            {k: float(f"{v:.3g}") if type(v) is float else v for k, v in r.items()} for r in table
        ]
        if arguments.format == "json":
            print(json.dumps(table, indent=1))
        else:
            print(markdown_table([table[0], *(row.values() for row in table)]), end="\n\n")


def _row(case: str, our_jobs: list[Job], peer_jobs: list[Job], timings: dict) -> dict[str, Any]:
    def fastest(jobs: list[Job]) -> tuple[Timing, str]:
        if not (found := [(timings[job], job.setting) for job in jobs if timings[job]]):
            raise UserError(f"No setting of {jobs[0].side} could run {case}. Choose other --cases.")
        return max(found)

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
    if model == "levilm":
        scenes, singles = (3, 6 if training else 10) if accelerated else (1, 1)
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


def _agreement(model: str, lock: str) -> dict[str, Any]:
    from benchmarks.agreement import relative_errors

    return relative_errors(model, lock)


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
