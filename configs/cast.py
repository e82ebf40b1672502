"""Cast: ready to use, and each answer says why. See docs/cast.md.

    python -m skvg_jax.evaluate --config configs/cast.py --data DIR

It runs on a CPU, at a few seconds a photo.
"""

from ml_collections import ConfigDict

from skvg_jax.config import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.method = "cast"
    config.label.update(method="Cast", training="pretrained")
    config.data.text = "qk"

    config.model = ConfigDict()
    config.model.detector = "google/owlvit-base-patch32"  # a Hub name or a folder
    config.model.coco_detector = "facebook/detr-resnet-50"
    config.model.matcher = "google/siglip-base-patch16-224"
    config.model.reader = "deepset/roberta-base-squad2"
    config.model.adapters = ""  # a file written by skvg_jax.train_reader; empty for the shipped
    config.model.dtype = "bfloat16"  # of the networks' matrix products
    config.model.weights = ""  # a file written by skvg_jax.models.cast.fit; empty for the shipped

    # Switch one off with, say, --config.model.stages.joint=False
    config.model.stages = ConfigDict()
    config.model.stages.story = True  # without it, OWL-ViT alone on the query
    config.model.stages.appearance = True  # sex, age, posture, clothes, things held
    config.model.stages.position = True  # "on the far left"
    config.model.stages.bearing = True  # "behind Tom", and the order of a list
    config.model.stages.joint = True  # different people get different boxes
    config.model.stages.link = True  # coreference resolves the query
    config.model.stages.reader = True  # question answering resolves the query
    config.model.stages.keeper = True  # a thing is near its owner
    return config
