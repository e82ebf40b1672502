"""Small models on varied generated scenes, to see which of a story's relations they learn.

    python -m skvg_jax.train --config configs/relations.py:levilm
    python -m skvg_jax.evaluate --workdir runs/relations-levilm --by kind

Variants: levilm or kevili; qks, qk or q. Both have the paper's forward pass. docs/small-models.md
says what each has learnt.
"""

from ml_collections import ConfigDict

from skvg_jax.config import choose_variant, load_config


def get_config(variant: str = "") -> ConfigDict:
    chosen = choose_variant(
        variant, method=("levilm", "kevili"), text=("", "qks", "qk", "q"), regime=("ft",)
    )
    config = load_config(f"quickstart:{chosen['method']},{chosen['text']}")
    config.data.update(generator="varied", generated=(12000, 50, 200))
    config.optimizer.factory = "skvg_jax.training.optimizer:muon"
    if config.method == "levilm":
        config.model.bert.update(depth=3, hidden=128)
        config.model.update(fusion_width=64, fusion_heads=2)
        config.update(batch_size=60, total_steps=6000, validate_every=500)
        config.optimizer.learning_rate = 3e-3
        config.optimizer.rates = (
            ("heads/(box|log_|bias|level)", 5.0),
            ("swin|fpn|dyconv", 0.5),
            ("words", 2.0),
            ("", 1.0),
        )
    else:
        config.data.canvases = ((96, 96),)
        config.model.bert.depth = 4
        config.model.update(from_scratch=False, heads=4, knowledge_layers=2, interaction_layers=2)
        config.update(batch_size=160, total_steps=16000)
        config.optimizer.learning_rate = 1e-3
    return config
