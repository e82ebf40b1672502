"""Small models trained from scratch on generated scenes, with no download.

    python -m skvg_jax.train --config configs/quickstart.py

Variants: kevili or levilm; qk, q or qks; and for LeViLM, ft, lp or zs. docs/small-models.md has
the times and scores to expect.
"""

from ml_collections import ConfigDict

from skvg_jax.config import choose_variant, load_config


def get_config(variant: str = "") -> ConfigDict:
    method, text, regime = choose_variant(
        variant,
        method=("kevili", "levilm"),
        text=("", "q", "qk", "qks"),
        regime=("", "ft", "lp", "zs"),
    ).values()
    config = load_config(f"{method}:{text},{regime}")
    config.pretrained.update(dict.fromkeys(config.pretrained, "random"))

    config.data.update(generated=(6000, 50, 200), tokenizer="words", coref="given", stored_side=96)
    config.data.augment.update(crop=0.0, colour=0.0, shift=False, sides=())
    config.model.update(from_scratch=True, dropout=0.0)
    config.model.bert.update(vocabulary=1024, width=64, depth=1, heads=4, dropout=0.0)

    config.update(batch_size=40, eval_batch_size=40, epochs=0.0, remat=False)
    config.update(microbatches=1, log_every=250, validate_every=1000)
    # Faster rates scramble the image's colours before the text has learnt to use them.
    config.optimizer.update(learning_rate=3e-4, warmup_steps=200, decay="cosine")
    config.optimizer.update(clip_norm=1.0, beta2=0.98)
    if method == "kevili":
        _shrink_kevili(config)
    else:
        _shrink_levilm(config, regime)
    return config


def _shrink_kevili(config: ConfigDict) -> None:
    config.data.update(sides=(96, 96), canvases=((64, 96), (96, 96)))
    config.model.bert.hidden = 128
    config.model.update(resnet_width=16, resnet_depths=(1, 1, 1), width=64, heads=2, hidden=128)
    config.model.update(encoder_layers=0, knowledge_layers=1, interaction_layers=1)
    config.model.update(smooth_l1_beta=0.1, giou_weight=0.1)
    config.total_steps = 12000
    config.optimizer.rates = (("frozen_norm", 0.0), ("^detr", 0.2), ("words", 3.0), ("", 1.0))


def _shrink_levilm(config: ConfigDict, regime: str) -> None:
    # On a smaller picture no anchor is near a figure's centre, and centerness caps every score.
    config.data.update(sides=(64, 64), canvases=((64, 64),))
    config.model.bert.hidden = 64
    config.model.swin.update(width=16, depths=(0, 1, 0, 0), head_width=16, window=4, drop_path=0.0)
    config.model.update(width=32, levels=3, drop_block=0.0, norm_groups=4)
    config.model.update(tower_layers=1, fusion_width=32, fusion_heads=1)
    config.total_steps = 0 if regime == "zs" else 8000
    if regime != "lp":
        config.optimizer.rates = (
            ("heads/(box|log_|bias|level)", 10.0),
            ("swin|fpn|dyconv", 0.3),
            ("words", 3.0),
            ("bert|text_layer", 2.5),
            ("", 1.0),
        )
