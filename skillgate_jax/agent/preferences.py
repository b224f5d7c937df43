"""Which skill a model would open, if it were made to open one."""

import numpy as np
from jaxtyping import Float

from skillgate_jax.agent.calls import format_call
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.prompt import skill_path
from skillgate_jax.agent.rollout import checked_prompt
from skillgate_jax.models.policy import Policy
from skillgate_jax.sampling.scoring import continuation_log_probs
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.problem import Problem


def read_call(name: str, chat: Chat | None = None) -> str:
    """The text of the call that opens a skill: in a model's own syntax, or else in plain JSON."""
    return (chat.call if chat else format_call)("read", {"path": skill_path(name)})


def up_to_file(call: str, chat: Chat) -> list[int]:
    """A read call's tokens, up to the slash after the skill's name.

    Without that slash, `pdf` would be credited with `pdf-forms` too.
    """
    tokens = chat.encode(call)
    return tokens[: chat.decode(tokens).tokens_over((0, call.rindex("SKILL.md")))[1]]


def name_log_probs(
    policy: Policy, problem: Problem, config: EpisodeConfig
) -> Float[np.ndarray, "slate"]:
    """For each listed skill, how likely a read call is to name it, up to a shared constant."""
    chat = Chat(policy, config)
    calls = [up_to_file(chat.with_thought(read_call(n, chat)), chat) for n in problem.slate.names]
    prompt = checked_prompt(policy, chat, problem, config)
    return continuation_log_probs(policy.model, prompt, calls)


def ranks_oracle_first(policy: Policy, problem: Problem, config: EpisodeConfig) -> bool:
    favourite = int(name_log_probs(policy, problem, config).argmax())
    return problem.slate.categories[favourite] == Category.ORACLE
