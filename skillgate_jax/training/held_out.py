"""Measuring a policy on held-out problems, in the same loop that trains it."""

from collections.abc import Sequence

from skillgate_jax.agent.preferences import ranks_oracle_first
from skillgate_jax.agent.prompt import count_shortened
from skillgate_jax.agent.rollout import rollout
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.summary import Yardsticks
from skillgate_jax.models.policy import Policy
from skillgate_jax.settings import EpisodeConfig, EvalConfig
from skillgate_jax.skills.retrieval import bm25_top1
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.progress import Progress
from skillgate_jax.training.task_order import Stream


def run_trials(
    policy: Policy, problems: Sequence[Problem], config: EvalConfig, progress: Progress, title: str
) -> list[Trajectory]:
    """Samples `eval_repeats` trials of each problem. Every policy gets the same random numbers."""
    with progress.stage(title, len(problems) * config.eval_repeats) as advance:
        return rollout(
            policy,
            problems,
            config,
            group_size=config.eval_repeats,
            temperature=config.eval_temperature,
            seed=(config.seed, Stream.EVALUATION),
            decode_rows=config.decode_rows,
            on_batch=lambda trials: advance(len(trials)),
        )


def measure_yardsticks(
    untouched: Policy, problems: Sequence[Problem], config: EpisodeConfig, progress: Progress
) -> Yardsticks:
    """For each problem, whether the untouched model and BM25 rank an oracle first on its slate."""
    untuned = []
    with progress.stage("Yardsticks", len(problems)) as advance:
        for problem in problems:
            untuned.append(float(ranks_oracle_first(untouched, problem, config)))
            advance()
    instructions, slates = [p.task.instruction for p in problems], [p.slate for p in problems]
    return {
        "untuned_top1": untuned,
        "bm25_top1": bm25_top1(problems[0].library, instructions, slates),
    }


def report_shortening(
    problems: Sequence[Problem], config: EpisodeConfig, progress: Progress
) -> dict[str, int]:
    """Counts the tasks and descriptions that prompts show only in part, and says so."""
    counts = count_shortened(problems, config)
    if any(counts.values()):
        progress.say(
            f"Shortened {counts['tasks']} of {len(problems)} tasks to {config.instruction_chars} "
            f"characters (--instruction_chars) and {counts['descriptions']} descriptions to "
            f"{config.description_chars} (--description_chars)."
        )
    return counts
