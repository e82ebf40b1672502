"""What a model is given: images x stories x queries, padded and masked. Needs only NumPy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8, UInt32

# NumPy arrays on the host, JAX arrays in a compiled step.
Tensor: Any = np.ndarray


class Shape(NamedTuple):
    """Everything that a batch's compilation depends on, besides its number of images."""

    canvas: tuple[int, int]
    stories: int
    queries: int
    story_tokens: int
    query_tokens: int


class Batch(NamedTuple):
    images: UInt8[Tensor, "images height width 3"]
    frames: Float[Tensor, "images 4"]  # the picture's corners on its canvas
    seeds: UInt32[Tensor, " images"]  # for dropout
    story_ids: Int[Tensor, "images stories story_tokens"]
    story_mask: Bool[Tensor, "images stories story_tokens"]
    query_ids: Int[Tensor, "images stories queries tokens"]  # or whole prompts
    query_mask: Bool[Tensor, "images stories queries tokens"]
    entities: Int[Tensor, "images stories queries tokens"]  # see tokenization.HEAD_ENTITY
    boxes: Float[Tensor, "images stories queries 4"]  # corners on the canvas
    indices: Int[Tensor, "images stories queries"]  # of the records; -1 is padding


def empty_batch(shape: Shape, images: int) -> Batch:
    """All padding. Its frames and boxes have an area, so that losses on it are finite."""
    height, width = shape.canvas
    whole_canvas = np.array([0, 0, width, height], np.float32)
    slots = (images, shape.stories, shape.queries)
    story_tokens, query_tokens = (*slots[:2], shape.story_tokens), (*slots, shape.query_tokens)
    return Batch(
        images=np.zeros((images, height, width, 3), np.uint8),
        frames=np.tile(whole_canvas, (images, 1)),
        seeds=np.zeros(images, np.uint32),
        story_ids=np.zeros(story_tokens, np.int32),
        story_mask=np.zeros(story_tokens, bool),
        query_ids=np.zeros(query_tokens, np.int32),
        query_mask=np.zeros(query_tokens, bool),
        entities=np.zeros(query_tokens, np.int32),
        boxes=np.tile(whole_canvas, (*slots, 1)),
        indices=np.full(slots, -1, np.int32),
    )
