"""A bottleneck ResNet with frozen batch normalisation, as DETR uses it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from skvg_jax.layers.linear import FeatureMap, conv_general_dilated
from skvg_jax.layers.remat import remat


class FrozenBatchNorm(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.mean = nnx.Param(jnp.zeros(channels))
        self.variance = nnx.Param(jnp.ones(channels))


class NormedConv(nnx.Module):
    """The frozen norm is folded into the kernel, which saves a pass over the activations."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        init = nnx.initializers.he_uniform()
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.frozen_norm = FrozenBatchNorm(outputs)
        self.stride = stride

    def __call__(self, x: FeatureMap) -> FeatureMap:
        norm = self.frozen_norm
        gain = norm.scale * jax.lax.rsqrt(norm.variance + 1e-5)
        kernel = (self.kernel[...] * gain).astype(x.dtype)
        strides, padding = [self.stride] * 2, [(len(kernel) // 2,) * 2] * 2
        layout = ("NHWC", "HWIO", "NHWC")
        y = conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)
        return y + (norm.bias - norm.mean * gain).astype(x.dtype)


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.conv1 = NormedConv(inputs, width, 1, rngs=rngs)
        self.conv2 = NormedConv(width, width, 3, stride, rngs=rngs)
        self.conv3 = NormedConv(width, 4 * width, 1, rngs=rngs)
        reshapes = stride != 1 or inputs != 4 * width
        self.shortcut = NormedConv(inputs, 4 * width, 1, stride, rngs=rngs) if reshapes else None

    @remat
    def __call__(self, x: FeatureMap) -> FeatureMap:
        change = self.conv3(jax.nn.relu(self.conv2(jax.nn.relu(self.conv1(x)))))
        return jax.nn.relu(change + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(nnx.Module):
    def __init__(self, width: int, depths: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.stem = NormedConv(3, width, 7, 2, rngs=rngs)
        self.stages = nnx.List[nnx.List[Bottleneck]]()
        self.channels = width
        for stage, depth in enumerate(depths):
            blocks = nnx.List[Bottleneck]()
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                blocks.append(Bottleneck(self.channels, width << stage, stride, rngs=rngs))
                self.channels = 4 * width << stage
            self.stages.append(blocks)
        self.stride = 2 ** (len(depths) + 1)

    def __call__(self, pixels: FeatureMap) -> FeatureMap:
        x = nnx.max_pool(jax.nn.relu(self.stem(pixels)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage in self.stages:
            for block in stage:
                x = block(x)
        return x
