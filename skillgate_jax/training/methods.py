"""The built-in methods by name, and finding a user's own."""

import functools
import inspect
from collections.abc import Callable, Sequence

from skillgate_jax.errors import UserError, nearest
from skillgate_jax.settings import TrainConfig
from skillgate_jax.settings.sources import PYTHON_SOURCE
from skillgate_jax.tasks.formats.python import import_source
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import exact, imitation, rules, worth
from skillgate_jax.training.method import Method, Rule, Supervised, as_drawn, without_skills
from skillgate_jax.training.practice import Practice
from skillgate_jax.training.rules import outcome_only, skillgate

METHODS: dict[str, Method | Supervised] = {
    "skillgate": Method(skillgate, normalised=True),
    "exact": Method(exact.exact, suffixes=exact.oracle_name),
    "abstain": Method(
        exact.abstain,
        suffixes=exact.right_decision,
        lessons=functools.partial(Practice, excerpts=False),
    ),
    "practice": Method(exact.abstain, suffixes=exact.right_decision, lessons=Practice),
    "label_free": Method(
        worth.label_free,
        uses_oracles=False,
        normalised=True,
        state={},
        next_state=worth.pooled_outcomes,
    ),
    "outcome_only": Method(outcome_only, uses_oracles=False, normalised=True),
    "skill_free": Method(
        outcome_only, uses_oracles=False, normalised=True, variants=[without_skills]
    ),
    "task_mask_only": Method(rules.task_mask_only, uses_oracles=False, normalised=True),
    "group_regret": Method(
        rules.group_regret,
        uses_oracles=False,
        variants=[without_skills, as_drawn],
        keep=rules.mixed_or_regretted,
    ),
    "trajectory_bonus": Method(rules.trajectory_bonus, normalised=True),
    "action_credit": Method(rules.action_credit, normalised=True),
    "skill1": Method(
        rules.skill1,
        uses_oracles=False,
        normalised=True,
        state={},
        next_state=rules.skill1_utilities,
    ),
    "sft": Supervised(imitation.sft),
    "selection_bc": Supervised(imitation.selection_bc),
    "selskill_dpo": Supervised(imitation.selskill_dpo),
}


def find_method(given: str | Rule | Method | Supervised) -> tuple[str, Method | Supervised]:
    """The method, and the name that a run stores for it. Only `path:name` imports anything."""
    if isinstance(given, str) and ":" not in given:
        if given not in METHODS:
            raise UserError(
                f"method={given!r}; choose one of {', '.join(METHODS)}, or give your own as "
                f"file.py:name or module:name.{nearest(given, METHODS)}"
            )
        return given, METHODS[given]
    found = _load(given) if isinstance(given, str) else given
    method = Method(found) if callable(found) else found
    if not isinstance(method, Method | Supervised):
        raise UserError(
            f"method={given!r} is a {type(found).__name__}; give a function from a batch to a "
            "Credit, or a Method."
        )
    if isinstance(given, str):
        return given, method
    heart = _heart(method)
    own = f"{heart.__module__}:{getattr(heart, '__qualname__', type(heart).__name__)}"
    return next((name for name, each in METHODS.items() if each is method), own), method


def source_of(method: Method | Supervised) -> str:
    """The code of its rule, by which a run tells that it was edited; empty if Python has none."""
    try:
        return inspect.getsource(_heart(method))
    except OSError, TypeError:
        return ""


def require_workable(method: Method, config: TrainConfig, problems: Sequence[Problem]) -> None:
    """Refuses a method whose groups do not fit a step, or that could never earn credit here."""
    name, variants = config.method, len(method.variants)
    if not variants or config.groups_per_step % variants:
        raise UserError(
            f"--method={name} plays {variants} groups of each task. Make --groups_per_step a "
            "multiple of that."
        )
    if any(problem.task.verifier is not None for problem in problems):
        return
    if not method.uses_oracles:
        cause = "it learns from outcomes alone. Use --method=skillgate"
    elif config.selector_coef == 0:
        cause = "--selector_coef is 0. Raise it"
    elif not any(problem.slate.oracles for problem in problems):
        cause = "no training task has a right skill. Fill in the `skills` field"
    else:
        return
    raise UserError(f"--method={name} has nothing to learn: no task has a verifier, and {cause}.")


def _load(source: str) -> object:
    if not PYTHON_SOURCE.fullmatch(source):
        raise UserError(f"method={source!r}; give your own as file.py:name or module:name.")
    try:
        return getattr(import_source(source), source.rpartition(":")[2])
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"--method={source} cannot be loaded ({cause}). Correct it.") from error


def _heart(method: Method | Supervised) -> Callable[..., object]:
    return method.credit if isinstance(method, Method) else method.fit
