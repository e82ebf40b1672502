import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx

from skvg_jax.core.platform import target_platform
from skvg_jax.layers import cpu, gpu
from skvg_jax.layers.attention import Attention
from skvg_jax.layers.bert import Bert, BertSpec
from skvg_jax.layers.deformable import deformable_convolution
from skvg_jax.layers.dropout import DropoutRngs, dropout
from skvg_jax.layers.linear import Conv, GroupNorm, einsum
from skvg_jax.layers.remat import remat, rematerialise, saved
from skvg_jax.layers.swin import Swin
from skvg_jax.training.flops import count_flops

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(1, 2, 0), (3, 1, 1), (3, 2, 1), (4, 4, 0), (7, 2, 3)]
)
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (8, 2)])
def test_each_platforms_convolution_is_pytorchs(platform, size, stride, padding, inputs, outputs):
    x, bias = normal(2, 8, 12, inputs), normal(outputs)
    kernel = normal(size, size, inputs, outputs)
    conv = Conv(inputs, outputs, (size, size), stride, padding=padding, rngs=nnx.Rngs(0))
    conv.kernel[...], conv.bias[...] = kernel, bias
    with target_platform(platform):
        ours = conv(jnp.asarray(x))
    arguments = map(torch.tensor, (x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), bias))
    theirs = torch.nn.functional.conv2d(*arguments, stride, padding).permute(0, 2, 3, 1)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


# Eight positions do not divide into three chunks.
@pytest.mark.parametrize(
    ("platform", "tiles"), [("cpu", (1, 1)), ("cpu", (2, 9)), ("cpu", (3, 9)), ("gpu", None)]
)
def test_each_deformable_form_and_its_gradients_follow_grid_sample(platform, tiles, monkeypatch):
    monkeypatch.setattr(cpu, "deformable_tiles", lambda positions: tiles)
    maps, sizes = [normal(2, 5, 7, 3), normal(2, 3, 4, 3)], [(2, 3), (1, 2)]
    offsets, gains = ([3 * normal(2, *size, depth) for size in sizes] for depth in (18, 9))
    inputs, cotangents = (
        (maps, offsets, gains, normal(3, 3, 3, 4)),
        [normal(2, *s, 4) for s in sizes],
    )
    with target_platform(platform):
        form = jax.jit(lambda *inputs: deformable_convolution(*inputs, np.zeros(4), 2))
        ours, backward = jax.vjp(form, *inputs)
        gradients = backward(cotangents)

    *levels, kernel = tensors = jax.tree.map(lambda a: torch.tensor(a, requires_grad=True), inputs)
    for x, offset, gain, result, cotangent in zip(*levels, ours, cotangents, strict=True):
        y, x_, i, j = np.indices((*offset.shape[1:3], 3, 3))
        places = np.stack([2 * y + i - 1, 2 * x_ + j - 1], -1).reshape(-1, 9, 2)
        places = torch.tensor(places) + offset.reshape(2, -1, 9, 2)
        grid = (2 * places / (torch.tensor(x.shape[1:3]) - 1) - 1).flip(-1)
        sampled = torch.nn.functional.grid_sample(x.permute(0, 3, 1, 2), grid, align_corners=True)
        samples = sampled.permute(0, 2, 3, 1) * gain.reshape(2, -1, 9, 1)
        theirs = (samples.flatten(2) @ kernel.flatten(0, 2)).reshape(result.shape)
        theirs.backward(torch.tensor(cotangent))
        np.testing.assert_allclose(result, theirs.detach(), atol=1e-4)
    for gradient, tensor in zip(*map(jax.tree.leaves, (gradients, tensors)), strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-3)


@pytest.mark.parametrize("fused", [False, True])
def test_attention_and_its_gradient_are_pytorchs(fused, monkeypatch):
    """XLA stands in for cuDNN here; `benchmarks.compare --check` runs cuDNN itself."""
    library = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, implementation: library(*a))
    monkeypatch.setattr(gpu, "can_fuse_attention", lambda queries, keys: fused)
    attention, x, cotangent = Attention(8, 2, rngs=nnx.Rngs(0)), *normal(2, 3, 2, 6, 8)
    mask, bias = np.arange(6) < np.array([2, 4, 6])[:, None, None], normal(6, 6)
    with target_platform("gpu"):
        ours, backward = jax.vjp(lambda x: attention(x, x, x, mask, bias), x)

    tensor = torch.tensor(x, requires_grad=True)
    layers = attention.query, attention.key, attention.value, attention.output
    *inner, outer = (torch.tensor(np.array(layer.kernel[...])) for layer in layers)
    q, k, v = ((tensor @ kernel).unflatten(-1, (2, 4)).transpose(-2, -3) for kernel in inner)
    added = torch.tensor(np.where(mask[..., None, None, :], bias, -np.inf))
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, added)
    theirs = mixed.transpose(-2, -3).flatten(-2) @ outer
    theirs.backward(torch.tensor(cotangent))
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
    np.testing.assert_allclose(backward(cotangent)[0], tensor.grad, atol=1e-4)


def test_packed_texts_are_read_as_if_each_were_alone():
    bert = Bert(BertSpec(20, 8, 2, 2, 16), rngs=nnx.Rngs(0))
    ids, mask = rng.integers(20, size=(2, 9)), np.ones((2, 9), bool)
    mask[0, 3:5] = mask[1, 8] = False
    alone = [bert(ids[:, part], mask[:, part]) for part in (np.s_[:5], np.s_[5:])]
    packed = bert.packed(ids, mask, [5, 4])
    np.testing.assert_allclose(packed[mask], np.concatenate(alone, 1)[mask], atol=1e-5)


@pytest.mark.parametrize("spec", ["bni,bno->bio", "bni,bno->boi", "bin,bno->bio"])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (5, 3), (4, 4)])
def test_a_bfloat16_product_and_its_gradients_are_einsums(spec, inputs, outputs):
    sizes = {"b": 2, "n": 130, "i": inputs, "o": outputs}
    a, b, cotangent = (  # small whole numbers, which bfloat16 holds exactly
        rng.integers(-2, 3, [sizes[axis] for axis in axes]).astype(np.float32)
        for axes in re.findall(r"\w+", spec)
    )
    ours, our_backward = jax.vjp(jax.jit(partial(einsum, spec)), a.astype(jnp.bfloat16), b)
    exact, exact_backward = jax.vjp(partial(jnp.einsum, spec), a, b)
    np.testing.assert_array_equal(ours.astype(np.float32), exact)
    for gradient, wanted in zip(
        our_backward(cotangent.astype(ours.dtype)), exact_backward(cotangent), strict=True
    ):
        np.testing.assert_array_equal(gradient.astype(np.float32), wanted)


def test_a_bfloat16_product_keeps_float32_weights_and_gradients():
    x, weights = jnp.asarray(normal(4, 8), jnp.bfloat16), normal(8, 3)
    gradient = jax.grad(lambda w: einsum("ni,io->no", x, w).sum())(weights)
    assert gradient.dtype == jnp.float32
    np.testing.assert_allclose(gradient[:, 0], x.astype(jnp.float32).sum(0), rtol=1e-6)


def test_dropout_is_unbiased_independent_and_follows_its_image():
    ones, seeds = jnp.ones((4, 100, 200)), jnp.array([1, 2], jnp.uint32)
    rngs = DropoutRngs(seeds)
    first, second = dropout(ones, 0.1, rngs), dropout(ones, 0.1, rngs)
    forked = dropout(ones, 0.1, rngs.fold_in(0))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.005)
    pairs = [(first, second), (first, forked), (first[0], first[1]), (first[0], first[2])]
    for a, b in [*pairs, (first[..., 1:], first[..., :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03
    np.testing.assert_array_equal(dropout(ones[2:], 0.1, DropoutRngs(seeds[1:])), first[2:])


def test_flops_count_products_convolutions_loops_and_the_backward_pass():
    def flops(function, *arguments):
        return count_flops(jax.make_jaxpr(function)(*arguments).jaxpr)

    a, b = normal(4, 8), normal(8, 8)
    assert flops(lambda a, b: einsum("ni,io->no", a, b), a, b) == 2 * 4 * 8 * 8
    assert flops(jax.grad(lambda a, b: einsum("ni,io->no", a, b).sum(), (0, 1)), a, b) == 3 * 512
    assert flops(lambda a: jax.lax.scan(lambda x, _: (x @ b, None), a, length=5), a) == 5 * 512
    assert flops(Conv(3, 5, (7, 7), rngs=nnx.Rngs(0)), normal(1, 8, 8, 3)) == 2 * 64 * 49 * 3 * 5


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_remat_repeats_all_but_what_is_saved_and_gives_the_same_gradient(dtype):
    x, weights = jnp.asarray(normal(4, 8), dtype), normal(8, 8)

    def gradient_and_flops(enabled, mark):
        def block(w):
            return jnp.sin(mark(einsum("ni,io->no", x, w).astype(dtype))).sum()

        gradient = jax.grad(remat(block))
        with rematerialise(enabled):
            return gradient(weights), count_flops(jax.make_jaxpr(gradient)(weights).jaxpr)

    plain, fewest = gradient_and_flops(False, lambda y: y)
    kept, flops = gradient_and_flops(True, saved)
    np.testing.assert_array_equal(kept, plain)
    assert flops == fewest < gradient_and_flops(True, lambda y: y)[1]


def test_a_new_swin_has_moderate_gradients_on_a_padded_canvas():
    swin = Swin(8, (4,), head_width=8, window=2, drop_path=0, rngs=nnx.Rngs(0))
    pixels = np.pad(normal(1, 8, 8, 3), [(0, 0), (0, 0), (0, 56), (0, 0)])
    cotangent = normal(1, 2, 16, 8)
    gradients = jax.jit(jax.grad(lambda swin: (swin(pixels)[0] * cotangent).mean()))(swin)
    assert optax.tree.norm(gradients) < 100


@pytest.mark.parametrize(
    "options", [{"kernel_dilation": 2}, {"feature_group_count": 2}, {"padding": "SAME"}]
)
def test_a_convolution_keeps_flaxs_other_options(options):
    x, options = normal(1, 6, 6, 4), {"padding": 1} | options
    ours = Conv(4, 4, (3, 3), **options, rngs=nnx.Rngs(0))
    theirs = nnx.Conv(4, 4, (3, 3), **options, rngs=nnx.Rngs(0))
    theirs.kernel[...] = ours.kernel[...]
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-5)


def test_the_cpus_group_norm_is_flaxs():
    norm, x = GroupNorm(8, 2, rngs=nnx.Rngs(0)), jnp.asarray(3 + normal(2, 4, 5, 8))
    norm.scale[...], norm.bias[...] = normal(2, 8)
    np.testing.assert_allclose(norm(x), nnx.GroupNorm.__call__(norm, x), atol=1e-5)
