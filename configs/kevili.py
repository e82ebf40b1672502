"""KeViLI with the paper's recipe. Variants: qk (Table 2, row 2) and q (row 1).

    python -m skvg_jax.train --config configs/kevili.py --data SK-VG.v1

The paper reports 30.01% for qk and 28.71% for q.
"""

from ml_collections import ConfigDict

from skvg_jax.config import base_config, bert_base, choose_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base_config()
    config.method = "kevili"
    config.label.update(method="KeViLI", training="trained", criteria=("-",))

    config.data.text = choose_variant(variant, text=("qk", "q"))["text"]
    config.data.update(sides=(640, 640), stored_side=0)
    config.data.canvases = ((288, 640), (384, 640), (480, 640), (640, 480), (640, 640))
    config.data.augment.update(crop=0.5, colour=0.4, shift=True)
    config.data.augment.sides = tuple((side, side) for side in range(448, 641, 32))

    config.pretrained.update(detr="facebook/detr-resnet-50", bert="google-bert/bert-base-uncased")
    config.model.update(
        resnet_width=64,
        resnet_depths=(3, 4, 6, 3),
        bert=bert_base(),
        encoder_layers=6,
        knowledge_layers=6,
        interaction_layers=6,
        width=256,
        heads=8,
        hidden=2048,
        dropout=0.1,
        smooth_l1_beta=0.01,
        giou_weight=1.0,
        from_scratch=False,  # aids for a model with random weights; see docs/small-models.md
    )

    config.batch_size = 64
    config.epochs = 90.0
    config.optimizer.learning_rate = 1e-4
    config.optimizer.rates = (
        ("frozen_norm|resnet/stem|resnet/stages/0/", 0.0),
        ("^(detr|bert)/", 0.1),
        ("", 1.0),
    )
    config.optimizer.drops = (60 / 90,)
    return config
