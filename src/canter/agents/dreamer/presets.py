"""Published settings: DreamerV2 as Kenny Young adapted it to MinAtar, and DreamerV3."""

from typing import Any

AS_PUBLISHED = {
    "normalize_observations": False,
    "normalize_rewards": False,
    "recall_weight": 0,
    "imagined_rows": None,
    "learning_rate_schedule": "constant",
}

V2 = {
    **AS_PUBLISHED,
    "memory_size": 200,
    "hidden_sizes": (200, 200, 200),
    "encoder_layers": 0,
    "prior_layers": 3,
    "posterior_layers": 3,
    "head_layers": 3,
    "activation": "elu",
    "rms_norm": False,
    "core": "gru",
    "grid_channels": (16, 32, 64),
    "latents": 32,
    "classes": 32,
    "unimix": 0,
    "kl_prior_weight": 0.08,
    "kl_posterior_weight": 0.02,
    "kl_base_weight": 0.01,
    "free_nats": 0,
    "symlog": False,
    "two_hot": False,
    "heads_read": "departure",
    "num_envs": 1,
    "rollout_length": 10,
    "replay_capacity": 100_000,
    "warmup_steps": 5000,
    "update_every": 10,
    "batch_size": 50,
    "window_length": 50,
    "carry_memory": False,
    "fresh_first": False,
    "favor_endings": True,
    "horizon": 10,
    "discount": 0.99,
    "bootstrap_from": "target",
    "target_every": 100,
    "target_rate": 1,
    "target_weight": 0,
    "replay_value_weight": 0,
    "normalize_returns": False,
    "policy_weight": 0.5,
    "entropy_coef": 1e-3,
    "actor_output_scale": 1,
    "optimizer": "adam",
    "learning_rate": 2e-4,
    "actor_learning_rate": 4e-5,
    "critic_learning_rate": 1e-4,
    "learning_rate_warmup": 0,
    "optimizer_epsilon": 1e-5,
    "weight_decay": 1e-6,
    "relative_clip": 0,
    "max_grad_norm": 100,
    "log_every": 500,
}

V3 = {
    **AS_PUBLISHED,
    "encoder_layers": 3,
    "blocks": 8,
    "image_network": "pooled",
    "latents": 32,
    "bins": 255,
    "bin_limit": 20,
    "num_envs": 16,
    "replay_gigabytes": 0,
    "warmup_steps": 1024,
    "update_every": 32,
    "batch_size": 16,
    "window_length": 64,
    "free_nats": 1,
    "entropy_coef": 3e-4,
    "learning_rate": 4e-5,
    "learning_rate_warmup": 1000,
}
V3_SIZES = {"1m": 64, "12m": 256, "25m": 384, "50m": 512, "100m": 768, "200m": 1024, "400m": 1536}

PRESETS: dict[str, dict[str, Any]] = {"v2": V2} | {
    f"v3-{name}": {
        **V3,
        "memory_size": 8 * units,
        "hidden_sizes": (units,) * 3,
        "classes": units // 16,
        "image_depth": units // 16,
    }
    for name, units in V3_SIZES.items()
}
