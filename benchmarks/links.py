"""Scores the head words and mentions of a `--links` file against gold ones.

python -m benchmarks.links --links links.jsonl --gold DIR/links.jsonl [--split test]
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.json_files import json_items
from data_pipelines.common.markdown import markdown_table
from data_pipelines.errors import UserError

Links = dict[int, dict[str, Any]]


def read_links(path: Path, split: str) -> Links:
    links = {}
    for place, line in json_items(path.read_bytes(), path):
        if not (isinstance(line, dict) and {"split", "index", "head", "mentions"} <= set(line)):
            raise UserError(f"{path}, {place}, needs split, index, head and mentions.")
        if line["split"] == split:
            links[line["index"]] = line
    if not links:
        raise UserError(f"{path} has no links for the {split} split.")
    return links


def count(links: Links, gold: Links) -> dict[str, Counter[str]]:
    """Totals, overall and by level. A span counts for the gold word on which it ends."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for index, truth in gold.items():
        guess = links.get(index, {"head": None, "mentions": []})
        found, wanted = ({end for _, end in line["mentions"]} for line in (guess, truth))
        for group in filter(None, ("overall", truth.get("level"))):
            totals[group].update(
                queries=1,
                heads=int(bool(guess["head"]) and guess["head"][1] == truth["head"][1]),
                right=len(found & wanted),
                found=len(found),
                wanted=len(wanted),
            )
    return totals


def table(totals: dict[str, Counter[str]]) -> str:
    def percent(part: int, whole: int) -> str:
        return f"{100 * part / whole:.1f}" if whole else "-"

    shares = (("heads", "queries"), ("right", "found"), ("right", "wanted"))
    rows = [[g, n["queries"], *(percent(n[a], n[b]) for a, b in shares)] for g, n in totals.items()]
    header = ["Level", "Queries", "Head word", "Mention precision", "Mention recall"]
    return markdown_table([header, *rows])


def main() -> None:
    parser = command_parser("benchmarks.links", __doc__)
    parser.add_argument("--links", type=Path, required=True, help="written by prepare --links")
    parser.add_argument("--gold", type=Path, required=True, help="the same format, with levels")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    links, gold = (read_links(path, arguments.split) for path in (arguments.links, arguments.gold))
    print(table(count(links, gold)))


if __name__ == "__main__":
    run_command(main)
