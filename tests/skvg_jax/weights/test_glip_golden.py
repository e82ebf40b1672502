"""Full-size GLIP against outputs of the official code, on weights made by a seeded recipe."""

import csv
import re
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.common.hub import pretrained_tokenizer
from data_pipelines.errors import UserError
from data_pipelines.records.scenes import Query, Story
from skvg_jax.config import load_config
from skvg_jax.core.parameters import parameters_of, with_parameters
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.layers.linear import flatten_levels, split_levels
from skvg_jax.models.levilm import anchors, losses
from skvg_jax.models.levilm.detection import detect
from skvg_jax.models.network import normalised_pixels
from skvg_jax.weights import glip
from skvg_jax.weights.strict import checkpoint_name, match_tensors
from tests.commands import DATA, run

BUFFERS = "relative_position_index|position_ids|cell_anchors"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("golden")]


def listed_shapes(size):
    with (DATA / f"glip_{size}_state_dict.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {row["name"]: tuple(map(int, row["shape"].split(","))) for row in rows}


def recipe(name, shape, salt):
    z = np.random.default_rng(zlib.crc32((salt + name).encode())).standard_normal(shape)
    for pattern, gain, shift in [
        ("bias_table|bias_lang", 1, 0),
        ("bias0", 0.1, -2),
        ("log_scale", 0.1, -1),
        ("gamma_", 0.1, 0.5),
        (r"\.bias$", 0.1, 0),
    ]:
        if re.search(pattern, name):
            return gain * z + shift
    if len(shape) == 1:
        return 0.1 * z + 1
    gain = (
        0.3 if "output.dense" in name else 3 if re.search("AttnConv|relu.fc|bbox_pred", name) else 1
    )
    return gain * z / np.sqrt(np.prod(shape[1:]))


@pytest.fixture(scope="module")
def golden():
    return dict(np.load(DATA / "glip_tiny_golden.npz"))


@pytest.fixture(scope="module")
def converted(golden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("glip")
    tensors = {
        name: np.zeros(shape, np.float32)
        if re.search(BUFFERS, name)
        else recipe(name, shape, str(golden["salt"])).astype(np.float32)
        for name, shape in listed_shapes("tiny").items()
    }
    sums = [tensors[name].sum(dtype=np.float64) for name in golden["param_names"]]
    np.testing.assert_allclose(sums, golden["param_sums"], rtol=1e-6, atol=1e-6)
    state = {f"module.{name}": torch.from_numpy(value) for name, value in tensors.items()}
    torch.save({"model": state, "iteration": 7}, folder / "glip.pth")
    run("skvg_jax.convert", "--glip", folder / "glip.pth", "--out", folder / "out")
    (folder / "glip.pth").unlink()
    config = load_config("levilm", [f"--config.pretrained.glip={folder / 'out'}"])
    network = abstract_network(config)
    parameters = jax.device_put(glip.pretrained(config, parameters_of(network)))
    (folder / "out" / "model.safetensors").unlink()
    return network, parameters


@pytest.fixture(scope="module")
def ours(golden, converted):
    network, parameters = converted
    tokens = int(golden["attention_mask"].sum())
    padded = min(tokens + 2, len(golden["input_ids"]))
    ids, mask = golden["input_ids"][None, :padded], golden["attention_mask"][None, :padded] > 0
    phrases = jnp.asarray(golden["positive_map"][:, :padded] > 0)
    height, width = golden["image_rgb"].shape[:2]
    canvas = np.zeros((1, *golden["pixels"].shape), np.uint8)
    canvas[0, :height, :width] = golden["image_rgb"]

    def forward(parameters, canvas, boxes):
        model = with_parameters(network, parameters).glip
        pixels = normalised_pixels(canvas, jnp.array([[0, 0, width, height]]))[..., ::-1]
        stages = model.swin(pixels)
        levels = model.fpn(stages[1:])
        shapes = tuple(level.shape[1:3] for level in levels)
        image, text = flatten_levels(levels), model.bert(ids, mask)
        first = model.tower[0]
        fused = first.fusion(image, text, mask)
        fused_levels = split_levels(fused[0], shapes)
        after_first = first(image, text, mask, shapes)
        after_last = model.fuse(model.stacked_tower(), image, text, mask, shapes)
        regions = jax.tree.map(lambda x: x[0], model.heads(*after_last, shapes))
        targets = losses.make_targets(boxes, phrases[: len(boxes)], shapes)
        terms = jnp.stack(
            [
                losses.focal_loss(regions, targets, mask[0]),
                losses.box_loss(regions, targets, shapes),
                losses.centerness_loss(regions, targets),
            ]
        )
        same, finer, coarser = first.dyconv.branches(fused_levels)[1]
        thinned = {
            "patch_embed": model.swin.patch_norm(model.swin.patches(pixels)),
            **{f"swin{number}": stage for number, stage in enumerate(stages)},
            "fpn": image,
            "bert": text[:, :tokens],
            "layer1_p4_same": same,
            "layer1_p4_finer": finer,
            "layer1_p4_coarser": coarser,
        }
        for name, pair in {"fuse1": fused, "layer1": after_first, "layer6": after_last}.items():
            thinned |= {f"{name}_visual": pair[0], f"{name}_text": pair[1][:, :tokens]}
        return terms.sum(), {
            **{name: value[0, ..., ::5] for name, value in thinned.items()},
            "pixels": pixels[0],
            "layer1_offset": flatten_levels(list(map(first.dyconv.offset, fused_levels)))[0],
            "logits": regions.logits[:, :tokens],
            "box_deltas": regions.deltas,
            "centerness": regions.centerness,
            "level_shapes": jnp.array(shapes),
            "anchors": anchors.make_anchors(shapes),
            "boxes": anchors.decode(regions.deltas, anchors.make_anchors(shapes)),
            "assigned": anchors.assign(boxes, shapes),
            "targets": targets,
            "losses": terms,
            "found": detect(regions, phrases, shapes, jnp.array([0, 0, width - 1, height - 1])),
        }

    @jax.jit
    def everything(*arguments):
        gradients, outputs = jax.grad(forward, has_aux=True)(*arguments)
        return outputs | {"squares": jax.tree.map(lambda g: jnp.square(g).sum(), gradients)}

    return jax.device_get(everything(parameters, canvas, golden["gt_boxes"]))


TOLERANCES = {
    **dict.fromkeys(["pixels", "patch_embed", "swin0", "swin1", "swin2", "swin3", "fpn"], 1e-4),
    **dict.fromkeys(["bert", "fuse1_visual", "fuse1_text", "layer1_visual", "layer1_text"], 1e-4),
    **dict.fromkeys(["layer1_p4_same", "layer1_p4_finer", "layer1_p4_coarser"], 1e-4),
    **dict.fromkeys(["layer6_visual", "layer6_text", "logits", "box_deltas", "centerness"], 1e-3),
    **dict.fromkeys(["level_shapes", "anchors", "assigned"], 0),
    "layer1_offset": 1e-4,
    "boxes": 0.1,
}


@pytest.mark.parametrize("name", TOLERANCES)
def test_golden_array(golden, ours, name):
    np.testing.assert_allclose(ours[name], golden[name], rtol=0, atol=TOLERANCES[name])


def test_golden_tokens(golden):
    tokenizer = pretrained_tokenizer("google-bert/bert-base-uncased")
    query, story = re.fullmatch(r"Query: (.*)\. Knowledge: (.*)", str(golden["caption"])).groups()
    _, [prompt] = TextEncoder(tokenizer, load_config("levilm:qk").data)(
        Story(story, (Query(query),))
    )
    assert prompt.ids == golden["input_ids"][golden["attention_mask"] > 0].tolist()


def test_golden_detections(golden, ours):
    found = ours["found"]
    assert (found.scores > 0).sum() == len(golden["det_scores"])
    same = (
        (np.abs(golden["det_boxes"][:, None] - found.boxes).max(-1) < 0.1)
        & (np.abs(golden["det_scores"][:, None] - found.scores) < 1e-3)
        & (golden["det_phrase"][:, None] == found.phrases)
    )
    assert same.any(1).all()


def test_golden_targets_and_losses(golden, ours):
    targets = ours["targets"]
    positive_anchors = golden["anchors"][targets.positive]
    boxes = anchors.decode(jnp.asarray(golden["box_targets"]), jnp.asarray(positive_anchors))
    np.testing.assert_allclose(targets.boxes[targets.positive], boxes, atol=1e-2)
    centerness = targets.centerness[targets.positive]
    np.testing.assert_allclose(centerness, golden["centerness_targets"], atol=1e-4)
    np.testing.assert_allclose(ours["losses"], golden["losses"], rtol=1e-4)


def test_golden_gradient_norms(golden, ours):
    squares = dict.fromkeys(golden["param_names"].tolist(), 0.0)
    for name, square in ours["squares"].items():
        squares[checkpoint_name(name, glip.RENAMES).partition("#")[0]] += square
    large = golden["grad_norms"] > 1e-3
    norms = np.sqrt(list(squares.values()))
    np.testing.assert_allclose(norms[large], golden["grad_norms"][large], rtol=1e-2)


def weightless(size):
    return {
        name: np.broadcast_to(np.float32(0), shape) for name, shape in listed_shapes(size).items()
    }


def test_glip_large_has_exactly_the_listed_tensors():
    wanted = parameters_of(abstract_network(load_config("levilm:large")))
    listed = {
        n: s for n, s in listed_shapes("large").items() if not re.search(BUFFERS + "|cls_l", n)
    }
    sizes = dict.fromkeys(listed, 0)
    for name, parameter in wanted.items():
        theirs, _, third = checkpoint_name(name, glip.RENAMES).partition("#")
        sizes[theirs] += parameter.size
        outputs = parameter.shape[-1 if name.endswith("kernel") else 0]
        assert listed[theirs][0] == outputs * (3 if third else 1)
    assert sizes == {name: np.prod(shape) for name, shape in listed.items()}


def test_a_checkpoint_that_does_not_fit_is_refused_by_name():
    wanted = parameters_of(abstract_network(load_config("levilm")))
    heads = {name: shape for name, shape in wanted.items() if "/heads/" in name}
    tensors = {n: t for n, t in weightless("tiny").items() if re.match(r"rpn.head.(?!dyhead)", n)}
    del tensors["rpn.head.bias0"]
    tensors["rpn.head.bbox_pred.weight"] = np.zeros((256, 4, 1, 1))
    with pytest.raises(UserError) as refusal:
        match_tensors(heads, tensors, glip.RENAMES, source="glip.pth")
    for line in (
        "missing: rpn.head.bias0",
        "misshapen: rpn.head.bbox_pred.w",
        "extra: rpn.head.cls",
    ):
        assert line in str(refusal.value)
