"""Trains Cast's reader on marked-up stories."""

import contextlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from data_pipelines.common.progress import progress as progress_bar
from data_pipelines.corpus.markup import MarkedStory
from data_pipelines.errors import UserError
from skvg_jax.config import base_config
from skvg_jax.core import sharding
from skvg_jax.core.parameters import InitRngs, Parameters, parameters_of, with_parameters
from skvg_jax.core.platform import compute_dtype
from skvg_jax.inference.checkpoints import read_progress
from skvg_jax.inference.runs import Run
from skvg_jax.layers.dropout import DropoutRngs, Rngs
from skvg_jax.models.reader.adapters import save_adapters
from skvg_jax.models.reader.examples import Example
from skvg_jax.models.reader.losses import terms
from skvg_jax.models.reader.network import ReaderNetwork, load_squad
from skvg_jax.models.reader.passage import PassageTokenizer
from skvg_jax.training.metrics import MetricsLog
from skvg_jax.training.optimizer import make_optimizer
from skvg_jax.training.reader_batches import ReaderBatches
from skvg_jax.training.signals import stop_requests
from skvg_jax.training.state import Saver, TrainState, new_state, restore_state, state_shapes

Totals = dict[str, Float[Array, "3"]]  # of each head: loss, right answers and weight

_HEAD_WEIGHTS = {"tags": 3.0, "whom": 2.0, "people": 0.5, "things": 0.7, "count": 0.5}

_log = logging.getLogger(__name__)


def reader_config() -> ConfigDict:
    config = base_config()
    config.method, config.epochs, config.precision = "reader", 3.0, "bfloat16"
    config.checkpoint_every = 200
    config.model.update(reader="deepset/roberta-base-squad2", stories=0)  # 0 for all
    config.optimizer.update(learning_rate=1e-3, warmup_steps=60, decay="cosine", beta2=0.98)
    config.optimizer.update(clip_norm=1.0, weight_decay=0.02)
    config.optimizer.rates = (
        ("^heads/(category|kinds)", 6.0),
        ("^heads/", 1.5),
        ("/lora_", 1.0),
        ("", 0.0),
    )
    return config


class ReaderTrainer:
    def __init__(
        self, config: ConfigDict, train: Sequence[MarkedStory], val: Sequence[MarkedStory]
    ) -> None:
        self.config, tokenize = config, PassageTokenizer(config.model.reader)
        order = np.random.default_rng(config.seed).permutation(len(train))
        train = [train[i] for i in order[: config.model.stories or None]]
        self.batches = ReaderBatches(train, tokenize, math.ceil(config.epochs), config.seed)
        self.val = ReaderBatches(val, tokenize, 1, None)
        planned = round(len(self.batches) * config.epochs / max(math.ceil(config.epochs), 1))
        self.total_steps = min(config.total_steps or planned, planned)
        if not self.total_steps:
            raise UserError("There is nothing to train on: no query, or no epoch.")
        _log.info("%d stories, %d queries, %d steps", len(train), self.batches.queries, planned)

        dtype = compute_dtype(config.precision)
        network = ReaderNetwork(load_squad(config.model.reader, dtype), rngs=InitRngs(config.seed))
        self._parameters = parameters_of(network)
        self._network = nnx.eval_shape(lambda network: network, network)
        self.optimizer = make_optimizer(self._parameters, self.total_steps, config.optimizer)
        self._step = jax.jit(self._train_step, donate_argnums=0)
        self._measure = jax.jit(self._totals)

    def train(self, run: Run) -> dict[str, float]:
        """Continues the run, writes its adapters, and gives each head's accuracy on `val`."""
        config, progress = self.config, read_progress(run)
        trained = self.optimizer.trained(self._parameters)
        frozen = {name: value for name, value in self._parameters.items() if name not in trained}
        shapes = state_shapes(trained, self.optimizer, sharding.one_device_mesh())
        if progress.step:
            state = restore_state(run, progress.step, shapes)
        else:
            placed = jax.device_put(trained, sharding.shardings_of(shapes.parameters))
            state = new_state(placed, self.optimizer, shapes)
        saver, log, window = Saver(run), MetricsLog(run, progress.step), []
        with contextlib.closing(log), stop_requests() as signals:
            with progress_bar("Training", self.total_steps, progress.step) as bar:
                for step in range(progress.step + 1, self.total_steps + 1):
                    state, totals = self._step(state, frozen, self.batches[step - 1], step)
                    window.append(totals)
                    jax.block_until_ready(window[-2:-1])  # at most one step ahead
                    bar.update()
                    if step % config.log_every == 0:
                        log.write(step, _means(window))
                        window = []
                    if signals or step % config.checkpoint_every == 0 or step == self.total_steps:
                        saver.save(state, replace(progress, step=step))
                        saver.wait()  # the next step reuses the state's memory
                    if signals:
                        _log.info("Saved step %d. Run the same command to go on.", step)
                        raise SystemExit(128 + signals[0])
            save_adapters(Path(run.folder / "adapters.safetensors"), state.parameters)
            parameters = frozen | state.parameters
            results = _means([self._measure(parameters, self.val[i]) for i in range(len(self.val))])
            log.write(self.total_steps, {f"val_{name}": value for name, value in results.items()})
        return results

    def _train_step(
        self, state: TrainState, frozen: Parameters, batch: Example, step: Array
    ) -> tuple[TrainState, Totals]:
        def loss_fn(trained: Parameters) -> tuple[Array, Totals]:
            seeds = jnp.uint32(step << 8) + jnp.arange(len(batch.ids), dtype=jnp.uint32)
            totals = self._totals(frozen | trained, batch, DropoutRngs(seeds))
            # A head with few cases in this batch counts for less.
            means = [_HEAD_WEIGHTS.get(h, 1.0) * t[0] / t[2].clip(min=8) for h, t in totals.items()]
            return jnp.stack(means).sum(), totals

        gradients, totals = jax.grad(loss_fn, has_aux=True)(state.parameters)
        updates, opt_state = self.optimizer.tx.update(gradients, state.opt_state, state.parameters)
        return TrainState(optax.apply_updates(state.parameters, updates), opt_state), totals

    def _totals(self, parameters: Parameters, batch: Example, rngs: Rngs = None) -> Totals:
        network = with_parameters(self._network, parameters)
        tokens = network(batch.ids, batch.mask, rngs)
        by_head = terms(tokens, network.heads(tokens, batch.spans, rngs), batch)
        return {head: term.totals() for head, term in by_head.items()}


def _means(batches: Sequence[Totals]) -> dict[str, float]:
    means: dict[str, float] = {}
    for head in batches[0] if batches else ():
        loss, right, weight = np.sum([totals[head] for totals in batches], 0).tolist()
        if weight:
            means |= {f"{head}_loss": loss / weight, f"{head}_accuracy": 100 * right / weight}
    return means
