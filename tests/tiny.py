"""A config file for the smallest models that still have every part, dropout included."""

from skvg_jax.config import load_config


def get_config(variant="kevili"):
    config = load_config(f"quickstart:{variant}")
    config.data.generated = (20, 3, 7)
    config.update(batch_size=80, eval_batch_size=10, total_steps=6 if config.total_steps else 0)
    config.update(log_every=1, checkpoint_every=2, validate_every=3)
    config.model.bert.update(width=32, depth=1, heads=2, hidden=128, dropout=0.1)
    config.model.dropout = 0.1
    config.optimizer.update(learning_rate=1e-4, decay="steps", drops=(), warmup_steps=0)
    if config.method == "kevili":
        config.model.update(width=32, heads=2, knowledge_layers=1, interaction_layers=2)
        config.model.update(resnet_width=4, resnet_depths=(1, 1), from_scratch=False)
    else:
        config.data.update(sides=(48, 48), canvases=((32, 64), (64, 64)))
        config.model.update(width=16, fusion_width=32, norm_groups=2, tower_layers=2)
        config.model.swin.update(width=8, head_width=8, depths=(0, 1, 0, 0), drop_path=0.1)
        config.model.update(drop_block=0.3, queries_at_once=5)
        config.model.prior = 0.1  # so that there are detections to compare
    return config
