"""Small problems and scripted episodes, shared by the tests of the agent and of training."""

from skillgate_jax.agent.calls import format_call
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import scripted
from skillgate_jax.agent.preferences import read_call
from skillgate_jax.agent.rollout import play
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.task import Task

LIBRARY = {
    "csv-merge": Skill("csv-merge", "Joins tables.", "Write yes to out.txt"),
    "csv-split": Skill("csv-split", "Splits tables.", "Write no to out.txt"),
    "poems": Skill("poems", "Writes verse.", "Rhyme."),
}
SLATE = Slate(tuple(LIBRARY), (Category.ORACLE, Category.MISLEADING, Category.IRRELEVANT))
CONFIG = EpisodeConfig(system_prompt="Skills:")
RIGHT, WRONG = read_call("csv-merge"), read_call("csv-split")
YES, NO = (format_call("write", {"path": "out.txt", "content": word}) for word in ("yes", "no"))


async def says_yes(workspace):
    return float((await workspace.exec("cat out.txt")).output == "yes")


def problem(instruction="Join them.", verifier=says_yes, library=LIBRARY, **fields):
    task = Task(
        task_id=instruction,
        instruction=instruction,
        skills=("csv-merge",),
        verifier=verifier,
        **fields,
    )
    return Problem(task, SLATE, library)


def act(policy, scripts, problems=None, **settings):
    """Plays each script, a list of turns, as one episode."""
    chat = Chat(policy)
    speakers = [scripted(chat, turns) for turns in scripts]
    return play(policy, problems or [problem()], speakers, CONFIG.replace(**settings))
