"""Settings of the prompt."""

import dataclasses
import os

from skillgate_jax.errors import UserError
from skillgate_jax.settings.fields import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptConfig(Settings):
    """What the agent is told, and how its model writes."""

    system_prompt: str | None = setting(
        None, "Text to use as the system prompt. The slate goes at {skills}, or else at the end."
    )
    prompt_style: str = setting(
        "short",
        "A line for each skill, or the paper's rules and <available_skills> XML.",
        choices=("short", "paper"),
    )
    tool_prompt: str = setting(
        "template",
        "Tools as the model's chat template has them, if it does; or in one plain line.",
        choices=("template", "plain"),
    )
    thinking: str | None = setting(
        None,
        "Reasoning before each turn: on, off, or as the model likes. By default off where a "
        "local model can do without, and left to an endpoint.",
        choices=("on", "off", "model"),
    )
    description_chars: int = setting(
        120, "Longer descriptions are cut to this.", least=20, endpoint=1024, executable=300
    )
    instruction_chars: int = setting(
        600,
        "Longer tasks keep their head and tail.",
        least=50,
        endpoint=100_000,
        executable=100_000,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.system_prompt and os.path.isfile(self.system_prompt):  # noqa: PTH113 (any length)
            raise UserError(
                f"--system_prompt takes text, and {self.system_prompt} is a file. Give "
                f'--system_prompt="$(cat {self.system_prompt})".'
            )

    @property
    def thinks(self) -> bool:
        """Whether reasoning was asked for, which needs far larger budgets."""
        return self.thinking == "on"
