"""The training loop: step, log, validate, save, and stop when asked."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipelines.batching.batch import Batch
from data_pipelines.batching.loader import Loader
from data_pipelines.batching.overlong import within_limits
from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.common.progress import progress as progress_bar
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError
from skvg_jax.core import sharding
from skvg_jax.core.hosts import is_first_host, wait_for_hosts
from skvg_jax.core.parameters import parameters_of
from skvg_jax.core.platform import compute_dtype, cores_for_input
from skvg_jax.inference import checkpoints
from skvg_jax.inference.answering import NetworkMethod
from skvg_jax.inference.collecting import collect_answers
from skvg_jax.inference.initialise import abstract_network, initial_parameters
from skvg_jax.inference.runs import Run
from skvg_jax.scoring.criteria import accuracy
from skvg_jax.training.flops import peak_flops
from skvg_jax.training.metrics import MetricsLog, Window
from skvg_jax.training.optimizer import make_optimizer
from skvg_jax.training.signals import stop_requests
from skvg_jax.training.state import Saver, TrainState, new_state, restore_state, state_shapes
from skvg_jax.training.step import make_train_step, model_flops, padded_images

_SHOWN = ("loss", "val_accuracy", "queries_per_second", "flop_utilisation", "input_wait_share")

_log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        config: ConfigDict,
        train: PreparedSplit,
        held_out: list[PreparedSplit],
        encoder: TextEncoder,
    ) -> None:
        self.config, self.encoder = config, encoder
        self.mesh = sharding.device_mesh(config.fsdp)
        self.network = abstract_network(config)
        self.method = NetworkMethod(self.network, config, encoder, self.mesh)
        if absent := sum(record.absent for record in train.records):
            _log.warning("Training skips the records whose bbox is null: %d.", absent)
            train = train.without_absent()
            if not train.asked:
                raise UserError("No record of the train split has a box to learn from.")
        train, *held_out = within_limits([train, *held_out], encoder, config.data.skip_invalid)
        self.loader = Loader(
            train, encoder, config.data, config.batch_size, config.seed, config.batch_devices
        )
        self.validation = next((split for split in held_out if split.name == "val"), None)
        sampler = self.loader.sampler
        self.images = padded_images(sampler.layout.images, self.mesh.size, config.microbatches)
        self.total_steps = config.total_steps or math.ceil(config.epochs * sampler.steps_per_epoch)
        parameters = parameters_of(self.network)
        self.optimizer = make_optimizer(parameters, self.total_steps, config.optimizer)
        self.shapes = state_shapes(parameters, self.optimizer, self.mesh)
        self._step = make_train_step(self.network, self.optimizer, self.mesh, config.microbatches)
        self._compiled: dict[Any, tuple[Any, int]] = {}

    def train(self, run: Run) -> None:
        """Continues from the run's latest checkpoint, if it has one."""
        progress = checkpoints.read_progress(run)
        if progress.step >= self.total_steps:
            return
        self._describe(progress.step)
        if progress.step:
            state = restore_state(run, progress.step, self.shapes)
        else:
            parameters = initial_parameters(self.config, self.shapes.parameters)
            state = new_state(parameters, self.optimizer, self.shapes)
        saver = Saver(run)
        peak = peak_flops(compute_dtype(self.config.precision))
        steps = range(progress.step, self.total_steps)

        with contextlib.ExitStack() as stack:
            stack.callback(saver.wait)
            signals = stack.enter_context(stop_requests())
            batches = stack.enter_context(
                self.loader.batches(steps, sharding.host_share(self.images), cores_for_input())
            )
            log = MetricsLog(run, progress.step) if is_first_host() else None
            if log:
                stack.callback(log.close)
            bar = stack.enter_context(progress_bar("Training", steps.stop, steps.start))
            while progress.step < self.total_steps:
                window = Window()
                state, step, stop = self._run_steps(
                    state, progress.step, batches, signals, window, bar
                )
                progress = replace(progress, step=step)
                rate = float(self.optimizer.schedule(step - 1))
                values = {**window.close(peak), "learning_rate": rate}
                validates = self._is_due(step, self._validate_every)
                if validates and self.validation:
                    answers = collect_answers(self.method.using(state.parameters), self.validation)
                    values["val_accuracy"] = score = accuracy(self.validation.records, answers)
                    if score >= progress.best_accuracy:
                        progress = replace(progress, best_step=step, best_accuracy=score)
                if log:
                    log.write(step, values)
                    self._show(bar, step, values)
                is_best = progress.best_step == step
                if stop or is_best or self._is_due(step, self.config.checkpoint_every):
                    saver.save(state, progress)
                if stop:
                    saver.wait()
                    _log.info("Saved step %d. Run the same command to go on.", step)
                    raise SystemExit(128 + stop)

    def best_method(self, run: Run) -> NetworkMethod:
        return self.method.using(checkpoints.best_parameters(run, self.shapes.parameters))

    def _run_steps(
        self,
        state: TrainState,
        step: int,
        batches: Iterator[Batch],
        signals: list[int],
        window: Window,
        bar: tqdm,
    ) -> tuple[TrainState, int, int]:
        """Trains until something is due. Returns the steps done and any signal to stop for."""
        config, sampler = self.config, self.loader.sampler
        periods = (config.log_every, config.checkpoint_every, self._validate_every)
        weight = np.float32(1 / sampler.queries_per_step)
        running: list[tuple[int, Any, int]] = []
        stop, due = 0, False
        while not (stop or due):
            start = time.perf_counter()
            batch = next(batches)
            window.seconds_waiting += time.perf_counter() - start
            stop_flags = np.full(len(batch.images), max(signals, default=0), np.int32)
            arguments = state, *sharding.assemble((batch, stop_flags), self.mesh), weight
            compiled, flops = self._compile(arguments, window)
            state, metrics = compiled(*arguments)
            running.append((step, metrics, flops))
            step += 1
            due = any(self._is_due(step, period) for period in periods)
            # Reading results one step late keeps the devices busy.
            while len(running) > (0 if stop or due else 1):
                stop = max(stop, self._finish(*running.pop(0), window))
                bar.update()
        return state, step, stop

    def _finish(self, step: int, metrics: Any, flops: int, window: Window) -> int:
        metrics = jax.device_get(metrics)
        if not np.isfinite(metrics["loss"] + metrics["gradient_norm"]):
            _, rows = self.loader.sampler.batch(step)
            records = sorted(query.index for row in rows for query in row.scene.queries())
            raise UserError(
                f"The loss or its gradient is not finite at step {step + 1}, on the train records "
                f"{records}. The last checkpoint is from before that step. Check those records, or "
                "start a new run with a lower learning rate."
            )
        window.add(metrics, flops)
        return int(metrics["stop"])

    def _compile(self, arguments: tuple[Any, ...], window: Window) -> tuple[Any, int]:
        """The step for this batch's shape, and the model's arithmetic in it."""
        key = tuple(array.shape for array in arguments[1])
        if key not in self._compiled:
            jax.block_until_ready(arguments)
            start = time.perf_counter()
            flops = model_flops(self._step, *arguments)
            self._compiled[key] = self._step.lower(*arguments, self.config.remat).compile(), flops
            wait_for_hosts("compiled")
            window.seconds_compiling += time.perf_counter() - start
        return self._compiled[key]

    @property
    def _validate_every(self) -> int:
        return self.config.validate_every or self.loader.sampler.steps_per_epoch

    def _is_due(self, step: int, period: int) -> bool:
        return step % period == 0 or step == self.total_steps

    def _describe(self, steps_done: int) -> None:
        sampler = self.loader.sampler
        images, stories, queries, _ = sampler.layout
        _log.info(
            f"Steps {steps_done + 1} to {self.total_steps}, {sampler.steps_per_epoch} an epoch, of "
            f"{images} images x {stories} stories x {queries} queries. "
            f"Devices: {self.mesh.size}. Shapes to compile: {len(sampler.shapes)}."
        )
        if self.images != images:
            _log.warning(
                f"{images} images do not divide over the devices and microbatches, so each batch "
                f"is padded to {self.images}."
            )
        if not self.validation:
            _log.info("There is no val split, so the last checkpoint counts as the best.")

    def _show(self, bar: tqdm, step: int, values: dict[str, float]) -> None:
        text = ", ".join(f"{name} {values[name]:.3g}" for name in _SHOWN if name in values)
        line = f"step {step}/{self.total_steps}: {text}"
        if not sys.stderr.isatty():
            _log.info(line)
        elif "val_accuracy" in values:
            bar.write(line, sys.stderr)
        bar.set_postfix(loss=values["loss"], refresh=False)
