"""Serve a page, on this machine alone, that grounds queries in a photo that you drop on it."""

import importlib.util

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.limits import MOST_BYTES
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("skvg_jax.demo", __doc__, overrides=True)
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--workdir", metavar="RUN", help="a trained run")
    method.add_argument("--config", metavar="FILE[:VARIANT]", help="by default, cast")
    parser.add_argument("--port", type=int, help="by default, the first free one from 7860")
    arguments, overrides = parser.parse_known_args()
    if not importlib.util.find_spec("gradio"):
        raise UserError('The demo needs Gradio: pip install ".[demo]"')

    from data_pipelines.common.progress import progress
    from skvg_jax.inference.grounder import Grounder
    from skvg_jax.inference.page import demo_page

    with progress("Loading the method"):
        grounder = Grounder(arguments.config, workdir=arguments.workdir, overrides=overrides)
    page = demo_page(grounder)
    _, url, _ = page.launch(
        server_name="127.0.0.1",
        server_port=arguments.port,
        share=False,
        max_file_size=MOST_BYTES,
        footer_links=[],
        ssr_mode=False,
        quiet=True,
        prevent_thread_lock=True,
    )
    print(url, flush=True)
    page.block_thread()


if __name__ == "__main__":
    run_command(main)
