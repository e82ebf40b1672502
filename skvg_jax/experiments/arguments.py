"""The command-line flags for tables and for hosts. Quick to import, for `--help`."""

import argparse


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=("markdown", "csv", "latex", "json"), default="markdown"
    )
    parser.add_argument(
        "--published", action="store_true", help="set the paper's figures beside ours"
    )
    parser.add_argument("--intervals", action="store_true", help="95%% intervals, over images")


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="find the other hosts on Cloud TPU or Slurm"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--num_processes", type=int, metavar="N")
    group.add_argument("--process_id", type=int, metavar="I")
    group.add_argument(
        "--wait", type=int, default=300, metavar="SECONDS", help="for the others to join"
    )
