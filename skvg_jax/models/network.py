"""What the trainer asks of a method that learns."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from data_pipelines.batching.batch import Batch
from skvg_jax.layers.dropout import Rngs

Losses = dict[str, Float[Array, "images stories queries"]]


class Candidates(NamedTuple):
    boxes: Float[Array, "images stories queries candidates 4"]  # corners on the canvas
    scores: Float[Array, "images stories queries candidates"]  # 0 marks an empty place
    # How well each token matches the best box, if the network can tell.
    token_scores: Float[Array, "images stories queries tokens"] | None = None


class Network(nnx.Module):
    @abstractmethod
    def see(
        self,
        images: UInt8[Array, "images height width 3"],
        frames: Float[Array, "images 4"],
        rngs: Rngs = None,
    ) -> Any:
        """Encodes the images. `rngs` is given in training only, for `layers.dropout.dropout`."""

    @abstractmethod
    def losses(self, features: Any, batch: Batch, rngs: Rngs = None) -> Losses:
        """The named terms of each query's loss. They must be finite for padding too."""

    @abstractmethod
    def candidates(self, features: Any, batch: Batch) -> Candidates: ...


def covered_cells(
    frames: Float[Array, "images 4"], canvas: Sequence[int], stride: int = 1
) -> Bool[Array, "images rows columns"]:
    """Which cells of a grid over the canvas hold some of the picture."""
    left, top, right, bottom = frames.T[..., None, None]
    y, x = jnp.arange(0, canvas[0], stride)[:, None], jnp.arange(0, canvas[1], stride)
    return (top < y + stride) & (y < bottom) & (left < x + stride) & (x < right)


def normalised_pixels(
    images: UInt8[Array, "images height width 3"], frames: Float[Array, "images 4"]
) -> Float[Array, "images height width 3"]:
    """RGB by ImageNet's statistics, with zero for padding."""
    pixels = (images / 255 - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225])
    return jnp.where(covered_cells(frames, images.shape[1:3])[..., None], pixels, 0)
