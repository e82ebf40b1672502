"""A warm Grounder's seconds for a new photo with its first story's queries, and for one more."""

import statistics
import time

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("benchmarks.latency", __doc__)
    parser.add_argument("--data", required=True, metavar="DIR", help="its test split is used")
    parser.add_argument("--workdir", metavar="RUN", help="by default, Cast is timed")
    parser.add_argument("--photos", type=int, default=20)
    arguments = parser.parse_args()

    from data_pipelines.records.annotations import Record, read_annotations
    from data_pipelines.records.images import open_photo
    from data_pipelines.records.source import open_source
    from skvg_jax import Grounder

    source = open_source(arguments.data)
    by_photo: dict[str, list[Record]] = {}
    for record in read_annotations(source, "auto", "test")["test"]:
        by_photo.setdefault(record.image, []).append(record)

    ground, timings = Grounder(workdir=arguments.workdir), []
    for image, records in list(by_photo.items())[: 1 + arguments.photos]:
        content, story = source.read(image), records[0].story
        start = time.perf_counter()
        photo = open_photo(content).image
        ground(photo, story, [record.query for record in records if record.story == story])
        middle = time.perf_counter()
        ground(photo, story, records[-1].query)
        timings.append((middle - start, time.perf_counter() - middle))
    for name, seconds in zip(
        ("new photo", "further query"), zip(*timings[1:], strict=True), strict=True
    ):
        print(f"{name}: median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s")


if __name__ == "__main__":
    run_command(main)
