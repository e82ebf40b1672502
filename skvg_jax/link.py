"""Finds each query's head entity and its mentions with Cast's reader, for `data.coref=given`."""

from typing import TYPE_CHECKING

from data_pipelines.common.command import command_parser, run_command

if TYPE_CHECKING:
    from skvg_jax.models.reader.reading import Reading


def main() -> None:
    parser = command_parser("skvg_jax.link", __doc__)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--box_format", default="auto", metavar="FORMAT")
    parser.add_argument("--links", required=True, metavar="FILE", help="usually DIR/links.jsonl")
    arguments = parser.parse_args()

    from data_pipelines.common.json_files import json_lines
    from data_pipelines.common.outputs import check_outputs
    from data_pipelines.common.progress import track
    from data_pipelines.common.storage import replace_text
    from data_pipelines.errors import blamed_on
    from data_pipelines.records.annotations import read_annotations
    from data_pipelines.records.source import open_source
    from skvg_jax.config import load_config
    from skvg_jax.core.platform import cache_compilations
    from skvg_jax.models.reader.reader import Reader

    source = open_source(arguments.data)
    check_outputs({"--links": arguments.links}, [], [source.location])
    splits = read_annotations(source, arguments.box_format)
    cache_compilations()
    model = load_config("cast").model
    reader, lines = Reader(model.reader, model.adapters, model.dtype), []
    for split, records in splits.items():
        for record in track(records, f"Reading {split}", len(records)):
            with blamed_on(f"{split}[{record.index}]"):
                reading = reader.read(record.story, record.query)
            lines.append({"split": split, "index": record.index, **_link(reading)})
    replace_text(arguments.links, json_lines(lines))


def _link(reading: "Reading | None") -> dict:
    if not reading:
        return {"head": (0, 0), "mentions": []}
    target = reading.targets[0]
    meant = max(target.meanings, key=lambda meaning: meaning.answer).character
    mentions = [mention.span for mention in meant.mentions if mention.span] if meant else []
    return {"head": target.head, "mentions": mentions}


if __name__ == "__main__":
    run_command(main)
