"""The corpus's markup, and the variations that training draws."""

import itertools
import re

import numpy as np
import pytest

from data_pipelines.corpus.markup import parse_stories, read_stories
from data_pipelines.corpus.variation import Variation
from data_pipelines.errors import UserError
from tests.commands import ROOT

EXAMPLE = re.search(r"```\n(.*?)```", (ROOT / "corpus/README.md").read_text(), re.S)[1]


def words(marked, spans):
    return [marked.text[span.start : span.end] for span in spans]


def test_the_documented_example():
    [story] = parse_stories(EXAMPLE)
    assert story.words.text.startswith("Mayor Ada Obi, left, under a red umbrella, greets")
    assert words(story.words, story.words.clues)[-2:] == ["hatless", "just behind him"]
    assert [(c.ids, c.kinds, c.anchors) for c in story.words.clues[-2:]] == [
        (("p2",), ("look", "not"), ()),
        (("p3",), ("behind",), ("p2",)),
    ]
    assert story.cast["o1"].holder == "p1" and story.queries[-1].targets == ("p1", "p2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Obi|p1]", "Obi|p1}", "closes nothing"),
        ("|behind@p2", "|behind", "needs an @anchor"),
        ("|p1|left", "|p1|port", "labels that exist"),
        ("; x1 man", "", "lacks x1"),
        ("p3 girl", "p3 lass", "known category"),
        ("? absent", "? hard", "absent queries"),
    ],
)
def test_a_slip_is_named(old, new, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        parse_stories("\n" + EXAMPLE.replace(old, new))


def test_the_splits_share_no_story_and_no_photo():
    splits = [read_stories(ROOT / "corpus" / split) for split in ("train", "val", "test")]
    for key in (lambda story: story.photo, lambda story: story.words.text):
        for first, second in itertools.combinations(splits, 2):
            assert not any({*map(key, first)} & {*map(key, second)})


def test_a_variation_renames_people_everywhere_and_keeps_its_spans():
    other = EXAMPLE.replace("Jon", "Bartholomew").replace("[His", "[his").replace("[Her", "[her")
    stories = parse_stories(EXAMPLE + other)
    vary, rng, firsts = Variation(stories), np.random.default_rng(0), set()
    for _ in range(40):
        story = vary(stories[0], rng)
        mentions = [text.lower() for text in words(story.words, story.words.mentions)]
        asked = story.queries[2].words
        assert mentions[2].split()[0] == words(asked, asked.mentions)[0].lower()
        assert mentions[3:] == ["his", "granddaughter", "him", "her", "father"]
        firsts.add(mentions[2].split()[0])
    assert firsts == {"jon", "bartholomew"}
