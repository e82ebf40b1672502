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
from skvg_jax.models.cast import check_config
from skvg_jax.models.cast.fitting import PRIOR, Example, decoys_of, examples_of, fit_weights, hits
from skvg_jax.models.cast.method import Cast
from skvg_jax.models.cast.weights import save_weights

_TOO_FEW = "Fitting needs queries on two or more photos of a train or val split."

_log = logging.getLogger(__name__)


def main() -> None:
    parser = command_parser("skvg_jax.models.cast.fit", __doc__, overrides=True)
    add_data_arguments(parser, required=True)
    parser.add_argument("--config", default="cast", metavar="FILE")
    parser.add_argument("--out", type=Path, default=Path("cast-weights.json"), metavar="FILE")
    parser.add_argument("--photos", type=int, default=300, help="use at most this many")
    parser.add_argument("--folds", type=int, default=0, help="also cross-validate, by photo")
    arguments, overrides = parser.parse_known_args()
    config = load_config(arguments.config, overrides)
    apply_data_arguments(arguments, config.data)
    check_config(config)
    refuse_idle(overrides, [(config, "fit")])
    if arguments.folds == 1 or arguments.folds < 0:
        raise UserError("--folds takes 2 or more.")
    reads = (str(config_file(arguments.config)), *files_named(config))
    check_outputs({"--out": arguments.out}, reads, [source_of(config.data).location])

    data = prepare(config.data)
    names = [name for name in data.splits if name in ("train", "val")]
    splits = data.for_fitting(names, config.data.keep_leaked)
    total = min(max(arguments.photos, 0), sum(bool(s.stories) for x in splits for s in x.scenes))
    if total < 2:
        raise UserError(_TOO_FEW)
    cache_compilations()
    cast = Cast(config.model, PRIOR)
    photos: list[list[Example]] = []
    decoys: list[list[Example]] = []
    previous, asked = None, (pair for pair in chain(*splits) if pair[0].stories)
    for scene, image in track(islice(asked, total), "Photos", total):
        view = cast.see(image, scene.size).view
        photos.append(examples_of(cast, view, scene))
        decoys.append(decoys_of(cast, view, previous) if previous else [])
        previous = scene

    examples = list(chain(*photos))
    if len(list(filter(None, photos))) < 2:
        raise UserError(_TOO_FEW)
    weights = fit_weights([*examples, *chain(*decoys)])
    save_weights(arguments.out, weights, f"{len(examples)} queries on {len(photos)} photos")
    _log.info("Use them with --config.model.weights=%s", arguments.out)

    print(f"A candidate is right: {np.mean([not e.right[-1] for e in examples]):.1%}")
    print(f"Accuracy with the priors: {np.mean(hits(PRIOR, examples)):.1%}")
    print(f"Accuracy as fitted: {np.mean(hits(weights, examples)):.1%}")
    if arguments.folds > 1:
        print(f"Accuracy on held-out photos: {_held_out(photos, decoys, arguments.folds):.1%}")


def _held_out(photos: list[list[Example]], decoys: list[list[Example]], folds: int) -> float:
    results = []
    for fold in range(folds):
        kept = (photos[n] + decoys[n] for n in range(len(photos)) if n % folds != fold)
        results += hits(fit_weights(list(chain(*kept))), list(chain(*photos[fold::folds])))
    return float(np.mean(results))


if __name__ == "__main__":
    run_command(main)
