"""The first turns that lessons teach, as token ids."""

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.preferences import read_call, up_to_file
from skillgate_jax.sampling.scoring import common_length
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.workspace import SKILLS_ROOT
from skillgate_jax.training.exact import declining


def direct(name: str, chat: Chat, *, whole: bool) -> list[int]:
    """The read of a skill: the `whole` turn, or up to where the choice is made."""
    call = chat.with_thought(read_call(name, chat))
    return [*chat.encode(call), chat.end_of_turn] if whole else up_to_file(call, chat)


def looked_up(name: str | None, problem: Problem, chat: Chat, *, whole: bool) -> list[int]:
    """A line with a skill's folder, and its read. The line breaks off where no listed one goes on.

    At a turn's first token, a small model cannot tell that a skill is missing. It can tell that the
    next token of a name is not there to copy.
    """

    def spelt(folder: str) -> list[int]:
        return chat.encode(chat.with_thought(f"{SKILLS_ROOT}/{folder}"))

    wanted = spelt(f"{name}/" if name else "")
    if name in problem.slate.names:
        call = [*chat.encode(read_call(name, chat)), chat.end_of_turn]
        return wanted + chat.encode("\n") + call[: None if whole else 1]
    copied = max(common_length([wanted, spelt(f"{each}/")]) for each in problem.slate.names)
    graded = problem.task.verifier is not None
    return wanted[:copied] + chat.encode("?\n") + declining(chat, graded=graded)
