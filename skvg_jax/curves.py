"""Draw the learning curves of runs, finished or not, in one picture."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("skvg_jax.curves", __doc__)
    parser.add_argument("--workdir", nargs="+", action="extend", required=True, metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, help="a .png, .svg or .pdf file")
    arguments = parser.parse_args()
    if (kind := arguments.out.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise UserError(f"--out takes a .png, .svg or .pdf file, not {arguments.out}.")

    from data_pipelines.common.outputs import check_outputs
    from data_pipelines.common.storage import replacing
    from skvg_jax.inference.runs import Run
    from skvg_jax.scoring.curves import learning_curves

    check_outputs({"--out": arguments.out}, arguments.workdir)
    runs = {folder: Run(folder).metrics() for folder in arguments.workdir}
    if empty := [folder for folder, metrics in runs.items() if not metrics]:
        raise UserError(f"{empty[0]} has no metrics.jsonl with an entry in it.")
    with replacing(arguments.out, "wb") as file:
        learning_curves(runs).savefig(file, format=kind)


if __name__ == "__main__":
    run_command(main)
