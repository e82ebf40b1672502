"""The TFDS dataset: one example an image, with its stories and their queries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.proto import tf_example_pb2

from data_pipelines.records.analysis import Word
from data_pipelines.records.annotations import Record
from data_pipelines.records.scenes import Scene

_SCENES_A_SHARD = 256  # the writer holds a whole shard in memory
# Flat tables, whose first columns say where a row belongs: TFDS's data sources cannot decode
# nested sequences.
_LINK_COLUMNS = {
    "heads": ("query", "start", "end"),
    "mentions": ("query", "start", "end"),
    "clusters": ("story", "cluster", "start", "end"),
    "story_parses": ("story", *Word._fields),
    "query_parses": ("query", *Word._fields),
}


class Skvg(tfds.core.dataset_builder.ShardBasedBuilder):
    """Keeps the scenes' order, in a format with random access."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        folder: epath.Path,
        splits: Mapping[str, tuple[Sequence[Scene], Sequence[Record]]],
        jpeg_of: Callable[[str, int], bytes],
    ) -> None:
        self._splits, self._jpeg_of = splits, jpeg_of
        self._linked = any(q.head for s, _ in splits.values() for x in s[:1] for q in x.queries())
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        text, box = tfds.features.Text(), tfds.features.Tensor(shape=(4,), dtype=np.float32)
        query = {"index": np.int64, "story": np.int64, "text": text, "box": box, "level": text}
        features = {
            "image_name": text,
            "image": tfds.features.Image(encoding_format="jpeg"),
            "original_size": tfds.features.Tensor(shape=(2,), dtype=np.int64),
            "stories": tfds.features.Sequence(text),
            "queries": tfds.features.Sequence(query),
        }
        for table, columns in _LINK_COLUMNS.items() if self._linked else ():
            kinds = {c: np.str_ if c in ("lemma", "tag", "dep") else np.int64 for c in columns}
            features[table] = {
                c: tfds.features.Tensor(shape=(None,), dtype=kind) for c, kind in kinds.items()
            }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Images with stories and queries. Boxes are corners in original pixels.",
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], Any]]]:
        return {
            split: [
                partial(self._examples, split, n) for n in range(0, len(scenes), _SCENES_A_SHARD)
            ]
            for split, (scenes, _) in self._splits.items()
            if scenes
        }

    def _examples(self, split: str, start: int) -> Iterator[tuple[str, dict[str, Any]]]:
        scenes, records = self._splits[split]
        for number, scene in enumerate(scenes[start : start + _SCENES_A_SHARD], start):
            queries = [
                {"index": q.index, "story": place, "text": q.text, "box": q.box}
                | {"level": records[q.index].level or ""}
                for place, story in enumerate(scene.stories)
                for q in story.queries
            ]
            example = {
                "image_name": scene.image_name,
                "image": self._jpeg_of(split, number),
                "original_size": scene.size,
                "stories": [story.text for story in scene.stories],
                "queries": queries,
            }
            yield scene.image_name, example | (_link_tables(scene) if self._linked else {})


def _link_tables(scene: Scene) -> dict[str, dict[str, list[Any]]]:
    queries = list(enumerate(scene.queries()))
    stories = list(enumerate(story.analysis for story in scene.stories if story.analysis))
    parses = enumerate(query.parse for _, story in stories for query in story.queries)
    rows: dict[str, list[tuple]] = {
        "heads": [(q, *query.head) for q, query in queries if query.head],
        "mentions": [(q, *span) for q, query in queries for span in query.mentions],
        "clusters": [
            (s, c, *span)
            for s, story in stories
            for c, cluster in enumerate(story.clusters)
            for span in cluster
        ],
        "story_parses": [(s, *word) for s, story in stories for word in story.parse.words],
        "query_parses": [(q, *word) for q, parse in parses for word in parse.words],
    }
    return {
        table: {column: [row[i] for row in rows[table]] for i, column in enumerate(columns)}
        for table, columns in _LINK_COLUMNS.items()
    }


def jpeg_reader(folder: epath.Path, split: str) -> Callable[[int], bytes]:
    """Reads the image of a split's nth scene, from any thread."""
    builder = tfds.builder_from_directory(folder / Skvg.name / str(Skvg.VERSION))
    records = builder.as_data_source(
        split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
    )
    parse = tf_example_pb2.Example.FromString
    return lambda n: parse(records[n]).features.feature["image"].bytes_list.value[0]
