"""The paper's preset against the paper's constants."""

import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.presets import PRESETS, paper
from skillgate_jax.training.loop import make_optimiser


@pytest.fixture(params=["benchmark", "selection", "executable"])
def config(request, tmp_path):
    """No constant may give way to a default that depends on the kind of task."""
    tasks = {"selection": "tasks.csv", "executable": tmp_path}.get(request.param)
    return PRESETS["paper"](skills=tasks and tmp_path, tasks=tasks)


def values(config, names, prefix=""):
    return [getattr(config, prefix + name) for name in names.split()]


def test_rl(config):
    assert values(config, "model lora_rank method") == ["Qwen/Qwen3.5-9B", 0, "skillgate"]
    assert values(config, "steps groups_per_step group_size temperature") == [100, 16, 8, 1]
    assert values(config, "selector_coef kl_coef clip_low clip_high") == [0.2, 3e-5, 0.2, 0.28]
    assert values(config, "tied_groups task_order slate_order") == ["replace", "fixed", "fixed"]


def test_sft(config):
    assert values(config, "lora_rank lora_alpha dropout", "warm_start_") == [32, 64, 0.05]
    assert values(config, "rate schedule warmup", "warm_start_") == [1e-4, "cosine", 0.03]
    assert values(config, "epochs batch tokens", "warm_start_") == [5, 16, 49_152]


def test_episodes(config):
    assert values(config, "prompt_style thinking dtype") == ["paper", "off", "bfloat16"]
    assert values(config, "slate_size description_chars observation_chars") == [16, 300, 16_000]
    assert values(config, "max_turns training_turns max_seconds") == [30, 30, 850]
    assert values(config, "max_turn_tokens max_episode_tokens count_prompt") == [71_680] * 2 + [1]
    assert not any(values(config, "double_check skip_repeated_calls loop_turns"))


def test_evaluation(config):
    trial = config.for_evaluation().in_evaluation()
    assert values(trial, "split eval_tasks eval_repeats") == ["skill", 70, 4]
    assert values(trial, "eval_temperature presence_penalty") == [0.6, 1.5]
    assert values(trial, "max_turn_tokens max_episode_tokens") == [8192, 65_536]
    assert values(trial, "double_check skip_repeated_calls loop_turns") == [True, True, 3]


def test_the_optimiser_is_adamw_after_clipping_at_one():
    optimiser, weight = make_optimiser(paper()), jnp.array(2.0)
    _, state = optimiser.update(jnp.array(5.0), optimiser.init(weight), weight)
    update, _ = optimiser.update(jnp.array(0.1), state, weight)
    mean, square = (0.9 * 1 + 0.1) / 1.9, (0.98 * 1 + 0.1**2) / 1.98
    np.testing.assert_allclose(update, -1e-6 * (mean / square**0.5 + 0.1 * 2), rtol=1e-4)


def test_selection_tasks_practise_and_another_method_brings_its_own_sizes():
    own = PRESETS["demo"](skills="skills", tasks="tasks.csv")
    sizes = "steps groups_per_step group_size"
    assert values(own, f"method {sizes}") == ["practice", 120, 1, 4]
    assert values(PRESETS["demo"](method="abstain"), sizes) == [50, 1, 4]
    assert values(own.replace(seed=1).replace(method="skillgate"), sizes) == [180, 2, 16]
    assert values(own.replace(group_size=4).replace(method="skillgate"), sizes) == [180, 2, 4]
    assert PRESETS["demo"]().method == "skillgate"


def test_hard_gives_exact_a_quarter_of_skillgates_steps():
    assert PRESETS["hard"]().steps == 4 * PRESETS["hard"](method="exact").steps
