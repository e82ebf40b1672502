"""The reader: its RoBERTa against transformers', its targets, and its training."""

import json

import jax
import numpy as np
import pytest
import torch
import transformers

from data_pipelines.corpus.labels import KINDS
from data_pipelines.corpus.markup import parse_stories
from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from skvg_jax import link, train_reader
from skvg_jax.core.parameters import InitRngs
from skvg_jax.models.reader.adapters import SHIPPED
from skvg_jax.models.reader.examples import example_of
from skvg_jax.models.reader.network import ReaderNetwork, load_squad
from skvg_jax.models.reader.passage import STORY, PassageTokenizer
from skvg_jax.models.reader.reader import Reader
from tests.commands import call
from tests.datasets import config_for, files_of, record, write_folder

SOURCE = "deepset/roberta-base-squad2"
MARKED = """## plain
= p1 woman; p2 man; x1 man
[Zoë|p1] {has no hat|p1|not}. [Tom|p2] is <behind [her|p1]|p2|behind@p1>. [Al|x1] left.
? hard p2 [Zoë|p1]'s [friend|p2]
"""

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("reader")]


@pytest.fixture(scope="module")
def tokenize():
    return PassageTokenizer(SOURCE)


@torch.no_grad()
def test_an_untrained_reader_gives_squads_own_logits(tokenize):
    story = "Zoë sells tickets. Her friend Tom won the race."
    inputs = transformers.AutoTokenizer.from_pretrained(SOURCE)(
        "Who is the champion?", f" {story}", return_tensors="pt"
    )
    passage = tokenize("the champion", story)
    np.testing.assert_array_equal(passage.ids, inputs.input_ids[0])
    outputs = transformers.AutoModelForQuestionAnswering.from_pretrained(SOURCE)(**inputs)
    network = ReaderNetwork(load_squad(SOURCE), rngs=InitRngs(0))
    ours = jax.jit(lambda n: n(*(x[None] for x in passage.padded(32))))(network).answers[0]
    expected = torch.stack([outputs.start_logits[0], outputs.end_logits[0]], -1)
    np.testing.assert_allclose(ours[: len(passage.ids)], expected, atol=1e-3)


def test_spacing_quotes_and_capitals_do_not_reach_the_network(tokenize):
    plain = tokenize("tom's cup", "it is tom's.\nhe left")
    odd = tokenize(" TOM’S  CUP ?", "IT\u00a0IS  TOM’S.\r\n\r\n HE LEFT\n")
    np.testing.assert_array_equal(plain.ids, odd.ids)
    assert odd.text(odd.stretch(STORY, 7, 10)) == "TOM"


def test_targets_follow_the_markup(tokenize):
    [story] = parse_stories(MARKED)
    [query] = story.queries
    example = example_of(story, query, tokenize(query.words.text, story.words.text), 36)
    zoe, tom, her, al, asked_zoe, friend, no_hat, behind = range(8)

    def marked(row):
        return np.flatnonzero(row).tolist()

    assert marked(example.same[her]) == [zoe, her, asked_zoe]
    assert (marked(example.whom), marked(example.is_target & example.spans.in_query)) == (
        [tom],
        [friend],
    )
    assert (marked(example.subject[behind]), marked(example.anchor[behind])) == ([tom], [zoe, her])
    assert [KINDS[kind] for kind in marked(example.kinds[no_hat])] == ["look", "not"]
    assert example.present[[zoe, al]].tolist() == [1, 0]


def test_training_fits_a_story_and_its_adapters_are_read_back(tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.from_pretrained(SOURCE, num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.RobertaForQuestionAnswering(config).save_pretrained(tiny := tmp_path / "tiny")
    transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(tiny)
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "a.txt").write_text(MARKED, encoding="utf-8")
    arguments = ["--corpus", tmp_path, "--workdir", tmp_path / "run", "--config.epochs=120"]
    arguments += [f"--config.model.reader={tiny}", "--config.precision=float32"]
    printed = call(train_reader, *arguments)
    assert "whom_accuracy: 100.0" in printed and "kinds_accuracy: 100.0" in printed
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])["step"] == 50
    assert call(train_reader, *arguments) == printed  # from the checkpoint

    [story] = parse_stories(MARKED)
    reader = Reader(str(tiny), str(tmp_path / "run/adapters.safetensors"))
    reading = reader.read(story.words.text, "Zoë's friend")
    assert max(reading.targets[0].meanings, key=lambda m: m.answer).character.name.text == "Tom"
    with pytest.raises(UserError, match="another size"):
        Reader(str(tiny))


def test_the_shipped_adapters_are_small():
    assert SHIPPED.stat().st_size < 15e6


def test_its_links_are_taken_as_given_ones(tmp_path):
    data = write_folder(tmp_path / "data", files_of({"test": [record(ref_exp="the aviator")]}))
    call(link, "--data", data, "--links", data / "links.jsonl")
    [scene] = prepare(config_for(data, text="qks", coref="given")).split("test").scenes
    [story], [query] = scene.stories, scene.queries()
    assert query.text[slice(*query.head)] == "aviator"
    assert [story.text[slice(*span)] for span in query.mentions] == ["Anna", "pilot", "She"]
