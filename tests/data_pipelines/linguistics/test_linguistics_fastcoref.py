"""The real fastcoref library, on a tiny checkpoint that is trained here to know one story."""

import logging
import random
import sys

import numpy as np
import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from data_pipelines.errors import UserError
from data_pipelines.linguistics.analyser import Analyser
from data_pipelines.linguistics.fcoref import FCoref

# The rules take "He" for José. The checkpoint is taught that it is Tom.
STORY = "José greets the pilot Tom. He waves."
WORDS = ["José", "greets", "the", "pilot", "Tom", ".", "He", "waves", "."]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from fastcoref.coref_models.modeling_fcoref import FCorefModel

    folder = tmp_path_factory.mktemp("f-coref")
    pieces = ByteLevelBPETokenizer(add_prefix_space=True)
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces.train_from_iterator(
        [" ".join(WORDS)], min_frequency=1, special_tokens=special, show_progress=False
    )
    pieces.save_model(str(folder))
    tokenizer = transformers.RobertaTokenizer.from_pretrained(folder, add_prefix_space=True)
    tokenizer.save_pretrained(folder)

    # So large a top_lambda keeps nearly every span, and the two right ones among them.
    head = {"max_span_length": 4, "top_lambda": 3.4, "ffnn_size": 32, "dropout_prob": 0.0}
    config = transformers.RobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        coref_head=head | {"max_segment_len": 64, "max_doc_len": 100},
    )
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FCorefModel, "all_tied_weights_keys", {}, raising=False)
        model = FCorefModel(config).eval()
        encoded = tokenizer(WORDS, is_split_into_words=True)
        first, last = encoded.word_to_tokens(2).start, encoded.word_to_tokens(4).end - 1
        pronoun = encoded.word_to_tokens(6).start
        batch = {
            "input_ids": torch.tensor([[encoded.input_ids]]),
            "attention_mask": torch.tensor([[encoded.attention_mask]]),
            "leftovers": {"input_ids": [], "attention_mask": []},
        }
        gold = torch.tensor([[[[first, last], [pronoun, pronoun]]]])
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(60):
            optimizer.zero_grad()
            model(batch, gold_clusters=gold)[0].backward()
            optimizer.step()
        model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def analyser(checkpoint):
    return Analyser("fastcoref", "en_core_web_sm", coref_model=checkpoint)


def test_the_models_clusters_join_the_appositions(analyser):
    def mentions(analyser):
        empty, found = analyser.analyse([("", ["Tom"]), (STORY, ["the pilot"])])
        assert empty.clusters == ()
        return [STORY[start:end] for start, end in found.queries[0].mentions]

    assert mentions(analyser) == ["pilot", "Tom", "He"]
    assert mentions(Analyser("rules", "en_core_web_sm")) == ["pilot", "Tom"]


def test_an_overlong_story_is_not_skipped_in_silence(analyser):
    with pytest.raises(UserError, match="longer than F-coref's limit"):
        list(analyser.analyse([(STORY, []), (STORY * 30, [])]))


def test_loading_leaves_generators_and_logging_alone(checkpoint):
    def state():
        root = logging.getLogger()
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        return generators, root.level, list(root.handlers)

    before = state()
    FCoref(checkpoint)
    assert state() == before


def test_missing_weights_name_the_remedies(tmp_path):
    with pytest.raises(UserError, match=r"(?s)hf download.*--coref rules"):
        FCoref(str(tmp_path))


def test_a_missing_library_names_the_remedies(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastcoref", None)
    with pytest.raises(UserError, match=r"\.\[torch\].*--coref rules"):
        FCoref("biu-nlp/f-coref")
