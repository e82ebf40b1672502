"""Any folder that transformers' `from_pretrained` takes will do."""

import argparse
import collections
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from data_pipelines.common.hub import pretrained_tokenizer
from data_pipelines.errors import UserError
from skvg_jax.weights.bert import check_sizes
from skvg_jax.weights.files import read_pytorch, read_tensors

SIZES = {"vocabulary": 7, "width": 8, "depth": 1, "heads": 2, "hidden": 16}


@pytest.fixture
def bert():
    return transformers.BertModel(
        transformers.BertConfig(
            vocab_size=7,
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
        )
    )


@pytest.mark.parametrize("form", ["one file", "shards", "bfloat16", "pickle"])
def test_weights_are_read_in_every_form(bert, tmp_path, form):
    if form == "pickle":
        torch.save(bert.state_dict(), tmp_path / "pytorch_model.bin")
    else:
        bert.to(torch.bfloat16 if form == "bfloat16" else torch.float32)
        bert.save_pretrained(tmp_path, max_shard_size="1KB" if form == "shards" else "1GB")
    tensors = read_tensors(str(tmp_path))
    for name, tensor in bert.state_dict().items():
        np.testing.assert_array_equal(tensors[name].astype(np.float32), tensor.float())


def test_a_bert_with_other_heads_is_refused_with_the_flag_to_pass(bert, tmp_path):
    bert.save_pretrained(tmp_path)
    check_sizes(SIZES, str(tmp_path))
    with pytest.raises(UserError, match=r"Pass --config\.model\.bert\.heads=2$"):
        check_sizes(SIZES | {"heads": 4}, str(tmp_path))


def test_a_tokenizer_comes_from_a_bare_vocabulary_and_follows_its_changes(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(UserError, match="no tokenizer files"):
        pretrained_tokenizer(str(tmp_path))
    for words, ids in (("anna ball", [5, 6]), ("red ball anna", [7, 6])):
        special = "[PAD] [UNK] [CLS] [SEP] [MASK]"
        (tmp_path / "vocab.txt").write_text("\n".join(f"{special} {words}".split()))
        assert pretrained_tokenizer(str(tmp_path)).encode("Anna ball").ids == [2, *ids, 3]


def test_a_trainers_checkpoint_gives_its_model(tmp_path):
    stored = {
        "model": {"module.weight": torch.ones(2)},
        "optimizer": {"state": collections.defaultdict(dict, {0: {"exp_avg": torch.ones(2)}})},
        "scheduler": argparse.Namespace(best=np.float64(0.5), milestones=np.arange(3)),
    }
    torch.save(stored, tmp_path / "glip.pth")
    assert read_pytorch(tmp_path / "glip.pth")["weight"].tolist() == [1, 1]


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_corrupt_or_executable_checkpoint_is_refused(tmp_path):
    torch.save({"model": {"x": RunsCode(tmp_path / "ran")}}, tmp_path / "code.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "code.pth").read_bytes()[:100])
    for name in ("code.pth", "cut.pth"):
        with pytest.raises(UserError, match="Download the official checkpoint again"):
            read_pytorch(tmp_path / name)
    assert not (tmp_path / "ran").exists()
