"""Find what each query refers to in a photo. Prints one JSON line a query."""

import json
from dataclasses import asdict
from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("skvg_jax.predict", __doc__, overrides=True)
    parser.add_argument("--image", metavar="FILE")
    parser.add_argument("--story", metavar="TEXT", default="")
    parser.add_argument("--query", metavar="TEXT", nargs="+", action="extend")
    parser.add_argument(
        "--requests", type=Path, metavar="FILE", help='JSON Lines of {"image", "story", "query"}'
    )
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--workdir", metavar="RUN", help="a trained run")
    method.add_argument("--config", metavar="FILE[:VARIANT]", help="by default, cast")
    parser.add_argument("--out", type=Path, metavar="PNG", help="draw the answers and the cast")
    arguments, overrides = parser.parse_known_args()

    from skvg_jax.inference.requests import Request, read_requests

    one_photo = (arguments.image, arguments.story, arguments.query, arguments.out)
    if arguments.requests and not any(one_photo):
        requests = read_requests(arguments.requests)
    elif arguments.image and arguments.query and not arguments.requests:
        requests = [Request(arguments.image, arguments.story, arguments.query)]
        requests[0].check()
    else:
        raise UserError("Give --image, --story and --query (with --out if wanted), or --requests.")
    if arguments.out and arguments.out.resolve() == Path(arguments.image).resolve():
        raise UserError("--out would overwrite the photo. Choose another file.")

    from skvg_jax.inference.grounder import Grounder

    grounder = Grounder(arguments.config, workdir=arguments.workdir, overrides=overrides)
    for request in requests:
        groundings = grounder(*request)
        for grounding in groundings:
            print(json.dumps({"image": request.image, **asdict(grounding)}), flush=True)
    if arguments.out:
        from skvg_jax.inference.illustration import illustrate

        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        picture = illustrate(arguments.image, groundings)
        picture.save(arguments.out, "JPEG" if arguments.out.suffix in (".jpg", ".jpeg") else "PNG")


if __name__ == "__main__":
    run_command(main)
