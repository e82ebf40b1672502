"""The `data` section of every experiment's config: its defaults, and the flags that set it."""

import argparse

from ml_collections import ConfigDict

from data_pipelines.common.storage import absolute
from data_pipelines.errors import UserError


def data_config() -> ConfigDict:
    config = ConfigDict()

    # The dataset
    config.source = ""  # a folder or zip in SK-VG's layout, local or gs://
    config.generated = (0, 0, 0)  # with no source: how many train, val and test scenes to draw
    config.generator = "simple"  # or varied, with more figures and wordings
    config.box_format = "auto"  # as the dataset declares, or centre; see records/box_formats.py
    config.skip_invalid = False
    config.keep_leaked = False  # whether to train on images that are also in val or test
    config.stored_side = 1333  # no stored image has a longer side; 0 is what the model can use
    config.cache = ""  # where prepared datasets go; by default $SKVG_CACHE or ~/.cache/skvg-jax

    # Text
    config.text = "qk"  # q: the query; qk: and the story; qks: and the links between them
    config.prompt = False  # whether query and story are joined into one prompt
    config.tokenizer = "google-bert/bert-base-uncased"  # or "words": those of the training split
    config.coref = "fastcoref"  # for qks: fastcoref, rules, or given (the source's links.jsonl)
    config.spacy_model = "en_core_web_sm"

    # Batches
    config.stories_per_scene = 2
    config.queries_per_story = 5
    config.sides = (640, 640)  # the largest short and long side that a picture is resized to
    config.canvases = ((640, 640),)  # heights and widths; a picture gets the smallest that fits

    config.augment = ConfigDict()
    config.augment.enabled = True
    config.augment.flip = 0.5  # probability
    config.augment.crop = 0.0  # probability
    config.augment.colour = 0.0  # the largest relative change of brightness, contrast, saturation
    config.augment.shift = False  # whether the picture lands anywhere on its canvas
    config.augment.sides = ()  # values to draw `sides` from
    return config


def stored_side(config: ConfigDict) -> int:
    """`config` is an experiment's `data` section."""
    return config.stored_side or max(long for _, long in (config.sides, *config.augment.sides))


def preparation_config(arguments: argparse.Namespace, text: str, coref: str) -> ConfigDict:
    """The `data` section that the flags of `add_preparation_arguments` describe."""
    config = data_config()
    config.update(text=text, coref=coref)
    apply_data_arguments(arguments, config)
    if arguments.spacy_model and arguments.coref == "given":
        raise UserError("--spacy_model has no effect with --coref given, which parses nothing.")
    for name in ("coref", "spacy_model", "cache"):
        config[name] = getattr(arguments, name) or config[name]
    return config


def apply_data_arguments(arguments: argparse.Namespace, config: ConfigDict) -> None:
    """`config` is an experiment's `data` section."""
    if arguments.data is not None:
        if not arguments.data:
            raise UserError("--data is empty. It takes a folder or zip in SK-VG's layout.")
        config.source = str(absolute(arguments.data))
    if arguments.box_format:
        config.box_format = arguments.box_format
    if arguments.skip_invalid:
        config.skip_invalid = True
