import numpy as np
import pytest

from data_pipelines.batching.tokenization import (
    FIRST_MENTION,
    HEAD_ENTITY,
    TextEncoder,
    load_tokenizer,
)
from data_pipelines.errors import UserError
from data_pipelines.records.scenes import Query, Story
from skvg_jax.config import load_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer("google-bert/bert-base-uncased", ())


def encode(tokenizer, config, story, query):
    story_ids, [tokens] = TextEncoder(tokenizer, load_config(config).data)(Story(story, (query,)))
    return story_ids, tokens


def marked(tokenizer, tokens, entity):
    return [tokenizer.id_to_token(i) for i, e in zip(*tokens, strict=True) if e == entity]


@pytest.mark.parametrize(
    ("config", "story", "prompt"),
    [
        ("levilm:q", "Tom waits.", "Query: Jake's hat."),
        ("levilm:qk", "Tom waits.", "Query: Jake's hat. Knowledge: Tom waits."),
        ("levilm:qk", "Tom waits", "Query: Jake's hat. Knowledge: Tom waits."),
        ("levilm:qk", "", "Query: Jake's hat."),
    ],
)
def test_the_prompt_is_the_papers(tokenizer, config, story, prompt):
    _, tokens = encode(tokenizer, config, story, Query("Jake's hat"))
    assert tokens.ids == tokenizer.encode(prompt).ids
    assert marked(tokenizer, tokens, HEAD_ENTITY) == ["jake", "'", "s", "hat"]


def test_spans_find_their_own_tokens_among_accents_quotes_and_repeats(tokenizer):
    story = "“Zoë’s” glass is not Renée’s glass."
    query = Query(
        "Renée’s glass", head=(8, 13), mentions=((story.rindex("glass"), len(story) - 1),)
    )
    _, tokens = encode(tokenizer, "levilm:qks", story, query)
    assert marked(tokenizer, tokens, HEAD_ENTITY) == ["glass"]
    assert np.flatnonzero(np.array(tokens.entities) == FIRST_MENTION).tolist() == [
        len(tokens.ids) - 3
    ]


@pytest.mark.parametrize("seed", range(10))
def test_any_word_maps_to_exactly_its_tokens(tokenizer, seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(
        ["Zoë", "Zoe\u0308", "😀", "東京", "man", "zookeeper", "İpek", "ﬁn"], 9
    ).tolist()
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=False))
    _, tokens = encode(
        tokenizer, "levilm:qks", " ".join(words), Query("a", head=(0, 1), mentions=spans)
    )
    for entity, word in enumerate(words, FIRST_MENTION):
        assert marked(tokenizer, tokens, entity) == tokenizer.encode(word).tokens[1:-1]


def test_special_tokens_in_a_text_are_only_text(tokenizer):
    story_ids, _ = encode(tokenizer, "kevili", "one [SEP] two", Query("a"))
    assert story_ids.count(tokenizer.token_to_id("[SEP]")) == 1


def test_the_longest_texts_fit_bert_whole_and_longer_ones_are_refused(tokenizer):
    _, tokens = encode(tokenizer, "levilm:qk", "man " * 440, Query("hat " * 64))
    assert len(tokens.ids) == 512
    with pytest.raises(UserError, match="story has 441 tokens; the limit is 440"):
        encode(tokenizer, "levilm:qk", "man " * 441, Query("hat"))
    with pytest.raises(UserError, match=r"query has \d+ tokens; the limit is 64"):
        encode(tokenizer, "kevili", "", Query("zookeeper " * 40))
