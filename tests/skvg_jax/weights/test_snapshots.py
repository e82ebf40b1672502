"""The converted weights that are kept on disk."""

import numpy as np
import safetensors.numpy
from flax import nnx

from skvg_jax.layers.linear import Linear
from skvg_jax.weights import snapshots
from skvg_jax.weights.files import read_tensors


def test_weights_are_converted_once_for_each_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("SKVG_CACHE", str(tmp_path / "cache"))
    (source := tmp_path / "model").mkdir()
    reads = []
    monkeypatch.setattr(snapshots, "read_tensors", lambda s: reads.append(s) or read_tensors(s))

    def save(value):
        tensors = {"weight": np.full((2, 3), value), "bias": np.full(2, value)}
        safetensors.numpy.save_file(tensors, source / "model.safetensors")

    def load():
        shapes = nnx.eval_shape(lambda: Linear(3, 2, rngs=nnx.Rngs(0)))
        model = snapshots.restore(shapes, str(source), [("^kernel", "weight")], "^$", "bfloat16")
        return model(np.ones(3, np.float32)).tolist()

    save(1.0)
    assert (load(), load(), len(reads)) == ([4, 4], [4, 4], 1)
    [marker] = tmp_path.glob("cache/weights/*/complete")
    marker.unlink()  # as if the first conversion had been killed
    assert (load(), len(reads)) == ([4, 4], 2)
    save(2.0)
    assert load() == [8, 8]
