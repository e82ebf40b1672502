"""Find what each query refers to in a photo. Prints one JSON line a query."""

import json
from dataclasses import asdict
from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("skvg_jax.predict", __doc__, overrides=True)
    parser.add_argument("--image", metavar="FILE", help="- reads standard input")
    parser.add_argument("--story", metavar="TEXT", default="")
    parser.add_argument(
        "--query",
        metavar="TEXT",
        nargs="+",
        action="extend",
        help="without one, the story's cast is placed",
    )
    parser.add_argument(
        "--top_k", type=int, default=1, metavar="K", help="how many boxes `top` has"
    )
    parser.add_argument(
        "--requests", type=Path, metavar="FILE", help='JSON Lines of {"image", "story", "query"}'
    )
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--workdir", metavar="RUN", help="a trained run")
    method.add_argument("--config", metavar="FILE[:VARIANT]", help="by default, cast")
    parser.add_argument("--out", type=Path, metavar="PNG", help="draw the answers and the cast")
    arguments, overrides = parser.parse_known_args()

    from data_pipelines.common.outputs import check_outputs
    from data_pipelines.common.progress import progress, track
    from data_pipelines.errors import blamed_on
    from skvg_jax.config import config_file
    from skvg_jax.inference.requests import check_each, one_request, read_requests

    one_photo = (arguments.image, arguments.story, arguments.query, arguments.out)
    if arguments.requests and not any(one_photo):
        requests = read_requests(arguments.requests)
    elif arguments.image and (arguments.query or arguments.story) and not arguments.requests:
        requests = {"": one_request(arguments.image, arguments.story, arguments.query or [])}
    else:
        raise UserError("Give --image, --story and --query (with --out if wanted), or --requests.")

    from skvg_jax.core.settings import files_named
    from skvg_jax.inference.grounder import Grounder

    with progress("Loading the method"):
        grounder = Grounder(arguments.config, workdir=arguments.workdir, overrides=overrides)
    if arguments.out:
        source = arguments.workdir or config_file(arguments.config or "cast")
        reads = (requests[""].image, source, *files_named(grounder.config))
        check_outputs({"--out": arguments.out}, reads)
    if arguments.requests:
        check_each(
            arguments.requests, requests.items(), lambda r: grounder.check(r.story, r.queries)
        )
    for place, request in track(requests.items(), "Answering", len(requests)):
        with blamed_on(f"{arguments.requests}, {place}" if place else request.image):
            photo, story = request.content or request.image, request.story
            groundings = grounder(photo, story, request.queries, arguments.top_k)
            groundings = groundings or [grounder(photo, story)]
        for grounding in groundings:
            line = {"image": request.image, **asdict(grounding)}
            print(json.dumps(line, default=lambda array: array.tolist()), flush=True)
    if arguments.out:
        from data_pipelines.common.storage import read_file
        from skvg_jax.inference.illustration import save_illustration

        save_illustration(request.content or read_file(request.image), groundings, arguments.out)


if __name__ == "__main__":
    run_command(main)
