"""Our BERT, DETR and Swin against transformers' PyTorch models, with the real weights."""

import re

import jax
import numpy as np
import pytest
import torch
import transformers

from data_pipelines.errors import UserError
from skvg_jax.config import load_config
from skvg_jax.core.parameters import parameters_of, with_parameters
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.models import kevili, levilm
from skvg_jax.models.network import covered_cells, normalised_pixels
from skvg_jax.weights.detr import load_detr
from skvg_jax.weights.files import read_tensors

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("parity")]


@pytest.fixture(scope="module")
def model():
    config = load_config("kevili")
    network = abstract_network(config)
    shapes = parameters_of(network)
    return with_parameters(network, shapes | kevili.pretrained(config, shapes))


def relative_error(ours, theirs):
    return np.abs(ours - theirs.numpy()).max() / np.abs(theirs.numpy()).max()


@torch.no_grad()
def test_bert_matches_with_padding(model):
    name = "google-bert/bert-base-uncased"
    texts = ["Brandon's servant", "The man holding a cane behind Brandon is his servant, Tom."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    theirs = transformers.BertModel.from_pretrained(name).eval()(**inputs).last_hidden_state
    mask = inputs.attention_mask.numpy() > 0
    ours = jax.jit(lambda bert: bert(inputs.input_ids.numpy(), mask))(model.bert)
    assert relative_error(ours[mask], theirs[mask]) < 1e-4


@torch.no_grad()
def test_levilms_start_from_its_backbones_has_transformers_swin_and_bert(model):
    config = load_config("levilm:backbones")
    network = abstract_network(config)
    shapes = parameters_of(network)
    loaded = levilm.pretrained(config, shapes)
    np.testing.assert_array_equal(loaded["glip/bert/words"], model.bert.words.embedding[...])
    unread = {name: np.ones(p.shape) for name, p in shapes.items() if "swin/norms" in name}
    swin = with_parameters(network, shapes | unread | loaded).glip.swin
    # No stage is a whole number of windows.
    rgb = np.random.default_rng(0).normal(size=(1, 256, 320, 3)).astype(np.float32)
    reference = transformers.SwinModel.from_pretrained(config.pretrained.swin).eval()
    theirs = reference(torch.tensor(rgb).permute(0, 3, 1, 2)).last_hidden_state
    ours = jax.jit(lambda swin: swin(rgb[..., ::-1])[-1])(swin)
    assert relative_error(ours.reshape(theirs.shape), theirs) < 1e-4


@pytest.fixture(scope="module")
def reference_detr():
    """The checkpoint names its ResNet as timm does; this puts it in transformers' own."""
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    detr = transformers.DetrForObjectDetection(config)
    renames = [
        (r"conv_encoder\.", ""),
        (r"model\.conv1", "model.embedder.embedder.convolution"),
        (r"model\.bn1", "model.embedder.embedder.normalization"),
        (r"layer(\d)\.", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers."),
        (r"conv(\d)", lambda m: f"layer.{int(m[1]) - 1}.convolution"),
        (r"bn(\d)", lambda m: f"layer.{int(m[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
        (r"out_proj", "o_proj"),
        (r"\.fc(\d)", r".mlp.fc\1"),
    ]
    tensors = {}
    for name, tensor in read_tensors("facebook/detr-resnet-50").items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        tensors[name] = torch.from_numpy(tensor)
    assert not detr.load_state_dict(tensors, strict=False).missing_keys
    return detr.eval()


@torch.no_grad()
def test_detr_backbone_and_encoder_match_with_padding(model, reference_detr):
    images = np.random.default_rng(0).integers(256, size=(2, 160, 224, 3), dtype=np.uint8)
    frames = np.array([[0, 0, 224, 160], [0, 0, 150, 101]], np.float32)
    pixels, mask = normalised_pixels(images, frames), covered_cells(frames, (160, 224), 32)
    features, encoded = jax.jit(lambda d: (d.resnet(pixels), d(pixels, mask)))(model.detr)

    reference = reference_detr.model
    their_pixels = torch.tensor(np.array(pixels)).permute(0, 3, 1, 2)
    their_mask = torch.tensor(np.array(covered_cells(frames, (160, 224))))
    their_features, _ = reference.backbone(their_pixels, their_mask)[-1]
    their_encoded = reference(their_pixels, their_mask.long()).encoder_last_hidden_state
    assert relative_error(features, their_features.permute(0, 2, 3, 1)) < 1e-4
    real = np.array(mask).reshape(2, -1)
    assert relative_error(encoded[real], their_encoded[real]) < 1e-4


@torch.no_grad()
def test_detr_detections_match_with_padding(reference_detr):
    images = np.random.default_rng(0).integers(256, size=(1, 160, 224, 3), dtype=np.uint8)
    frames = np.array([[0, 0, 150, 101]], np.float32)
    pixels = normalised_pixels(images, frames)
    detr, classes = load_detr("facebook/detr-resnet-50")
    logits, boxes = jax.jit(lambda d: d(pixels, covered_cells(frames, (160, 224), 32)))(detr)

    their_mask = torch.tensor(np.array(covered_cells(frames, (160, 224)))).long()
    theirs = reference_detr(torch.tensor(np.array(pixels)).permute(0, 3, 1, 2), their_mask)
    assert relative_error(logits, theirs.logits) < 1e-3
    assert relative_error(boxes, theirs.pred_boxes) < 1e-3
    assert classes["person"] == 1


def test_weights_of_another_model_are_refused_by_name():
    config = load_config("kevili", ["--config.model.encoder_layers=5"])
    with pytest.raises(UserError, match=r"extra: model\.encoder\.layers\.5\.fc1\.bias"):
        kevili.pretrained(config, parameters_of(abstract_network(config)))


def test_a_corrupt_file_says_what_to_do(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"<html>Not found</html>")
    with pytest.raises(UserError, match=r"is corrupt.*fetch it again"):
        read_tensors(str(tmp_path))
