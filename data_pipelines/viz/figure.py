"""The paper's figure 3 for any dataset, above a sheet of sample boxes."""

import math
import random
import textwrap
from collections import Counter
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.records.annotations import AREAS, area_of
from data_pipelines.records.scenes import Query, Story
from data_pipelines.viz.drawing import draw_boxes

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442")  # also the most boxes a sample
_NOUNS, _SAMPLE_ROWS, _COLUMNS, _SAMPLE_SIDE, _BINS = 20, 2, 3, 560, 30


def statistics_figure(splits: Sequence[PreparedSplit]) -> Figure:
    """The splits must have been prepared with their links."""
    figure = Figure(figsize=(18, 15), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=(1, 2.6))
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    lengths, nouns, sizes = above.subplots(1, 3)
    stories = [story for split in splits for scene in split.scenes for story in scene.stories]
    queries = [query for story in stories for query in story.queries]
    _plot_story_lengths(lengths, stories)
    _plot_head_nouns(nouns, queries)
    splits = [split.without_absent() for split in splits]
    _plot_box_sizes(sizes, [q for split in splits for s in split.scenes for q in s.queries()])

    scenes = [
        (split, n) for split in splits for n, scene in enumerate(split.scenes) if scene.stories
    ]
    cells = below.subplots(_SAMPLE_ROWS, _COLUMNS).flatten()
    samples = random.Random(0).sample(scenes, min(len(scenes), len(cells)))
    for axes, (split, number) in zip(cells, samples, strict=False):
        _show_sample(axes, split, number)
    for axes in cells[len(samples) :]:
        axes.remove()
    return figure


def _plot_story_lengths(axes: Axes, stories: Sequence[Story]) -> None:
    axes.set(title="Story lengths", xlabel="words", ylabel="stories")
    lengths = [len(story.text.split()) for story in stories if story.text.strip()]
    if not lengths:
        axes.text(0.5, 0.5, "no stories", ha="center", transform=axes.transAxes)
        return
    step = math.ceil((max(lengths) + 1 - min(lengths)) / _BINS)  # whole words, or bars alternate
    axes.hist(lengths, range(min(lengths), max(lengths) + step + 1, step), color=_COLOURS[0])
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_head_nouns(axes: Axes, queries: Sequence[Query]) -> None:
    heads = (query.text[slice(*query.head)].lower() for query in queries if query.head)
    commonest = Counter(filter(None, heads)).most_common(_NOUNS)[::-1]
    axes.barh(range(len(commonest)), [count for _, count in commonest], color=_COLOURS[0])
    axes.set_yticks(range(len(commonest)), [noun for noun, _ in commonest], parse_math=False)
    axes.set(title="Commonest head nouns", xlabel="queries")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_box_sizes(axes: Axes, queries: Sequence[Query]) -> None:
    sides: dict[str | None, list[float]] = {area: [] for area in AREAS}
    for query in queries:
        x1, y1, x2, y2 = query.box
        sides.setdefault(area_of(query.box), []).append(math.sqrt((x2 - x1) * (y2 - y1)))
    longest = max(max(found, default=1) for found in sides.values())
    step = 16 * math.ceil(longest / 16 / _BINS)
    axes.hist(
        [sides[area] for area in AREAS],
        range(0, math.ceil(longest) + step, step),
        stacked=True,
        color=_COLOURS[: len(AREAS)],
        label=[f"{area}: {len(sides[area])}" for area in AREAS],
    )
    axes.set(title="Box sizes", xlabel="square root of the area, in pixels", ylabel="queries")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def _show_sample(axes: Axes, split: PreparedSplit, number: int) -> None:
    scene = split.scenes[number]
    story, scale = scene.stories[0], _SAMPLE_SIDE / max(scene.size)
    width, height = (max(1, round(side * scale)) for side in scene.size)
    boxes = []
    for query, colour in zip(story.queries, _COLOURS, strict=False):
        x1, y1, x2, y2 = (scale * value for value in query.box)
        boxes.append(((x1, y1, x2, y2), query.text, colour))
    axes.imshow(draw_boxes(split.image(number).resize((width, height)), boxes))
    axes.set(xticks=[], yticks=[])
    axes.set_title(f"{split.name}: {scene.image_name}", fontsize=10, parse_math=False)
    caption = textwrap.fill(story.text, 85, max_lines=6, placeholder=" …")
    axes.set_xlabel(caption, fontsize=9, parse_math=False)
