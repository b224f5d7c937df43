"""Reading the reward that a Harbor verifier leaves."""

import json
import statistics
from typing import Any

from skillgate_jax.errors import InfrastructureError
from skillgate_jax.tasks.sandboxes.moved_logs import LOGS
from skillgate_jax.tasks.workspace import Workspace

REWARD_FILES = ("reward.json", "reward.txt")


async def read_reward(workspace: Workspace) -> float | None:
    """From reward.json, else reward.txt; None if there is neither.

    Raises:
        InfrastructureError: The file does not hold a reward in [0, 1].
    """
    for name in REWARD_FILES:
        try:
            text = await workspace.read(f"{LOGS}/{name}")
        except FileNotFoundError:
            continue
        return parse_reward(name, text)
    return None


def parse_reward(name: str, text: str) -> float:
    """One number; or, of JSON's named numbers, `reward` if there is one and else their mean."""
    text = text.removeprefix("\ufeff").strip()
    try:
        values = _numbers(json.loads(text)) if name.endswith(".json") else [float(text)]
    except ValueError, RecursionError:
        values = []
    if not values or not all(isinstance(each, int | float) and 0 <= each <= 1 for each in values):
        holds = f"holds {text!r:.100}" if text else "is empty"
        raise InfrastructureError(f"{LOGS}/{name} {holds}. Write a number from 0 to 1 there.")
    return statistics.fmean(values)


def _numbers(rewards: Any) -> list[Any]:
    if not isinstance(rewards, dict):
        return [rewards]
    return [rewards["reward"]] if "reward" in rewards else list(rewards.values())
