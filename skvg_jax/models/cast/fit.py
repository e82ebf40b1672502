"""Refits Cast's weights on a dataset's train and val splits."""

import logging
from itertools import chain, islice
from pathlib import Path

import numpy as np

from data_pipelines.common.arguments import add_data_arguments
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.common.outputs import check_outputs
from data_pipelines.common.progress import track
from data_pipelines.config import apply_data_arguments
from data_pipelines.dataset.cache import prepare, source_of
from data_pipelines.errors import UserError
from skvg_jax.config import config_file, load_config
from skvg_jax.core.platform import cache_compilations
from skvg_jax.core.settings import files_named, refuse_idle
from skvg_jax.models.cast import load
from skvg_jax.models.cast.fitting import Example, fit_weights
from skvg_jax.models.cast.hypotheses import hypotheses
from skvg_jax.models.cast.priors import PRIORS, Weights
from skvg_jax.models.cast.weights import load_weights, save_weights

_TOO_FEW = "Fitting needs queries on two or more photos of a train or val split."

_log = logging.getLogger(__name__)


def main() -> None:
    parser = command_parser("skvg_jax.models.cast.fit", __doc__, overrides=True)
    add_data_arguments(parser, required=True)
    parser.add_argument("--config", default="cast", metavar="FILE")
    parser.add_argument("--out", type=Path, default=Path("cast-weights.json"), metavar="FILE")
    parser.add_argument("--photos", type=int, default=400, help="use at most this many")
    parser.add_argument("--folds", type=int, default=0, help="also cross-validate, by photo")
    parser.add_argument(
        "--from_priors", action="store_true", help="start from priors.py, not from model.weights"
    )
    arguments, overrides = parser.parse_known_args()
    config = load_config(arguments.config, overrides)
    apply_data_arguments(arguments, config.data)
    refuse_idle(overrides, [(config, "fit")])
    if arguments.folds == 1 or arguments.folds < 0:
        raise UserError("--folds takes 2 or more.")
    reads = (str(config_file(arguments.config)), *files_named(config))
    check_outputs({"--out": arguments.out}, reads, [source_of(config.data).location])

    data = prepare(config.data)
    names = [name for name in data.splits if name in ("train", "val")]
    splits = data.for_fitting(names, config.data.keep_leaked)
    total = min(max(arguments.photos, 0), sum(split.asked for split in splits))
    if total < 2:
        raise UserError(_TOO_FEW)
    cache_compilations()
    cast = load(config)
    start = PRIORS if arguments.from_priors else load_weights(config.model.weights)
    pull = 4.0 if arguments.from_priors else 30.0  # weights that were fitted deserve more trust
    photos = []
    asked = ((split, *pair) for split in splits for pair in split)
    for split, scene, image in track(islice(asked, total), "Photos", total):
        view, examples = cast.see(image, scene.size).view, []
        for story, query in ((s, q) for s in scene.stories for q in s.queries):
            reading = cast.reader.read(story.text, query.text)
            if reading and reading.count == "one":
                box = np.array(query.box) / np.tile(scene.size, 2)
                target = None if split.records[query.index].absent else box
                examples.append(Example(hypotheses(view, reading, reading.targets[0]), target))
        photos.append(examples)

    examples = list(chain(*photos))
    if len(photos := list(filter(None, photos))) < 2:
        raise UserError(_TOO_FEW)
    weights = fit_weights(examples, start, pull)
    save_weights(arguments.out, weights, f"{len(examples)} queries on {len(photos)} photos")
    _log.info("Use them with --config.model.weights=%s", arguments.out)

    boxed = [example for example in examples if example.box is not None]
    print(f"A candidate is right: {sum(not e.right()[0][-1] for e in boxed)} of {len(boxed)}")
    print(f"Accuracy at the start: {np.mean([e.is_answered(start) for e in examples]):.1%}")
    print(f"Accuracy as fitted: {np.mean([e.is_answered(weights) for e in examples]):.1%}")
    if arguments.folds > 1:
        held_out = _held_out(photos, start, pull, arguments.folds)
        print(f"Accuracy on held-out photos: {held_out:.1%}")


def _held_out(photos: list[list[Example]], start: Weights, pull: float, folds: int) -> float:
    results = []
    for fold in range(min(folds, len(photos))):
        kept = (photos[n] for n in range(len(photos)) if n % folds != fold)
        weights = fit_weights(list(chain(*kept)), start, pull)
        results += [example.is_answered(weights) for example in chain(*photos[fold::folds])]
    return float(np.mean(results))


if __name__ == "__main__":
    run_command(main)
