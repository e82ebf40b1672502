"""LeViLM with the paper's recipe.

    python -m skvg_jax.train --config configs/levilm.py:ft,qks --data SK-VG.v1

Variants: ft, lp or zs; qks, qk or q; tiny, large or backbones. The last starts from ImageNet's
Swin-T and BERT, for those with no GLIP checkpoint. The paper reports 72.57% for ft,qks under H.
"""

from ml_collections import ConfigDict

from data_pipelines.errors import UserError
from skvg_jax.config import base_config, bert_base, choose_variant


def get_config(variant: str = "") -> ConfigDict:
    chosen = choose_variant(
        variant,
        regime=("ft", "lp", "zs"),
        text=("qks", "qk", "q"),
        start=("tiny", "large", "backbones"),
    )
    config = base_config()
    config.method = "levilm"
    config.label.update(method="LeViLM", training=chosen["regime"].upper())

    config.data.update(text=chosen["text"], prompt=True, sides=(800, 1333))
    config.data.canvases = (
        *((576, 1344), (768, 1344), (800, 1088), (800, 1344)),
        *((1088, 800), (1344, 800)),
    )
    config.data.augment.sides = tuple((short, 1333) for short in (480, 560, 640, 720, 800))

    config.pretrained.glip = "GLIPModel/GLIP/glip_tiny_model_o365_goldg.pth"
    config.model.update(
        swin=ConfigDict(
            dict(width=96, depths=(2, 2, 6, 2), head_width=32, window=7, drop_path=0.2)
        ),
        bert=bert_base(),
        width=256,
        levels=5,
        drop_block=0.3,
        tower_layers=6,
        fusion_width=2048,
        fusion_heads=8,
        norm_groups=16,
        dropout=0.1,
        prior=0.01,  # how likely random weights find a match
        alignment_loss="focal",  # or cross_entropy, as in equation 4
        queries_at_once=0,  # of each image's, through the tower together; 0 is as many as fit
        from_scratch=False,  # aids for a model with random weights; see docs/small-models.md
    )
    if chosen["start"] == "large":
        config.pretrained.glip = "GLIPModel/GLIP/glip_large_model.pth"
        config.model.swin.update(width=192, depths=(2, 2, 18, 2), window=12, drop_path=0.4)
        config.model.tower_layers = 8
    if chosen["start"] == "backbones":
        if chosen["regime"] != "ft":
            raise UserError("From the backbones alone the tower is random, so only ft applies.")
        config.label.method = "LeViLM from Swin and BERT"
        config.pretrained = ConfigDict()
        config.pretrained.swin = "microsoft/swin-tiny-patch4-window7-224"
        config.pretrained.bert = "google-bert/bert-base-uncased"

    config.update(batch_size=32, epochs=12.0, remat=True)
    config.optimizer.update(learning_rate=1e-4, rates=(("^glip/bert/", 0.1), ("", 1.0)))
    config.optimizer.update(bias_rate=2.0, decay_biases=False, clip_norm=1.0)
    config.optimizer.update(warmup_steps=2000, drops=(0.67, 0.89))

    if chosen["start"] == "backbones":
        # A random tower scrambles both backbones' features, and its logits start faint.
        config.model.from_scratch = True
        slow = ("^glip/bert/", 0.1), ("offset", 0.05), ("fpn|dyconv", 0.5)
        config.optimizer.rates = (*slow, ("heads/(box|log_|bias|level)", 10.0), ("", 1.0))
    if chosen["regime"] == "lp":
        config.optimizer.rates = (("^glip/heads/(?!level_gains)", 1.0), ("", 0.0))
        config.model.swin.drop_path = config.model.drop_block = config.model.bert.dropout = 0.0
        config.remat = False
    if chosen["regime"] == "zs":
        config.epochs = 0.0
    return config
