"""What training and evaluation both begin and end with."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import rich.console

from skillgate_jax import hosts
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.rollout import checked_prompt
from skillgate_jax.analysis import plots
from skillgate_jax.analysis.report import tables_html
from skillgate_jax.analysis.results import summary_tables
from skillgate_jax.analysis.summary import Summary
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy, load_policy
from skillgate_jax.models.precision import resolve_dtype, unpack
from skillgate_jax.progress import Progress
from skillgate_jax.runtime import prepare_process
from skillgate_jax.settings import JobConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.sandboxes.opening import prepare
from skillgate_jax.training import checkpoints
from skillgate_jax.training.checkpoints import BASE, START
from skillgate_jax.training.run_folder import RunFolder

_PRETRAINED = "pretrained.json"
_PATHS = ("skills", "tasks", "slates", "warm_start_data", "sandbox_tools")


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished job. It shows its tables in a notebook, and through `rich.print`.

    Attributes:
        policy: The one that was trained or evaluated; None for an endpoint.
        summary: What `summary.json` holds.
        metrics: The lines of `metrics.jsonl`, one for each step.
        folder: Where it is stored, if it is.
    """

    policy: Policy | None = dataclasses.field(repr=False)
    summary: Summary
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    folder: Path | None

    def __rich__(self) -> rich.console.RenderableType:
        return rich.console.Group(*summary_tables(self.summary))

    def _repr_html_(self) -> str:
        curves = plots.learning_curves({"": [self.metrics]})
        return (curves or "") + tables_html(summary_tables(self.summary))


def begin[Config: JobConfig](config: Config, quiet: bool) -> tuple[Config, Progress]:
    """Joins the other hosts. The settings come back in a form that means the same anywhere."""
    prepare_process()
    hosts.join(config.hosts, config.host_index, config.coordinator)
    config = RunFolder(Path(config.out)).resuming(config) if config.out else config
    names = [*_PATHS, *([] if getattr(config, "endpoint", None) else ["model"])]
    paths = {name: Path(path).expanduser() for name in names if (path := getattr(config, name, ""))}
    pinned: dict[str, Any] = {name: path.resolve() for name, path in paths.items() if path.exists()}
    if elsewhere := getattr(config, "checkpoint_folder", None):
        pinned["checkpoint_folder"] = checkpoints.located(elsewhere)
    config = config.replace(dtype=resolve_dtype(config.dtype), **pinned)
    return config, Progress(quiet or not hosts.is_first())


def prepare_sandboxes(problems: Sequence[Problem], config: JobConfig, progress: Progress) -> None:
    """Builds what the tasks run in, and says what that is."""
    for line in prepare([problem.task for problem in problems], config):
        progress.say(line)


def load_untouched(config: JobConfig, problems: Sequence[Problem], lora_rank: int) -> Policy:
    """Loads the model, and makes sure early that every prompt fits it."""
    policy = load_policy(
        config.model, config.dtype, lora_rank=lora_rank, seed=config.data_seed, mesh=config.mesh
    )
    chat = Chat(policy, config)
    for problem in problems:
        checked_prompt(policy, chat, problem, config)
    return policy


def load_run(folder: str | Path, step: int | None = None, *, mesh: str | None = None) -> Policy:
    """The policy that a run trained, at its last checkpoint or at `step`. 0 is RL's start."""
    run = RunFolder(Path(folder).expanduser())
    if not run.is_training_run():
        raise UserError(f"{run.path} holds no training run.")
    config, step = run.config(), chosen_step(run, step)
    return restored(load_untouched(config.replace(mesh=mesh), (), config.lora_rank), run, step)


def chosen_step(run: RunFolder, wanted: int | None) -> int:
    steps = checkpoints.saved_steps(run.checkpoints)
    if not steps or wanted not in (None, *steps):
        raise UserError(f"The run {run.path} has no such checkpoint; it has the steps {steps}.")
    return steps[-1] if wanted is None else wanted


def save_start(start: Policy, folder: RunFolder) -> None:
    """Saves step 0 and, first, any frozen weights that the model's own files do not have."""
    frozen = start.model.split()[2]
    if frozen and start.base_is_pretrained:
        folder.write_json(_PRETRAINED, _identity(frozen))
    elif frozen:
        checkpoints.save_tree(folder.checkpoints / BASE, jax.tree.map(unpack, frozen))
    checkpoints.save_tree(folder.checkpoints / START, {"weights": start.weights})


def restored(untouched: Policy, folder: RunFolder, step: int) -> Policy:
    policy, base, frozen = untouched, folder.checkpoints / BASE, untouched.model.split()[2]
    if folder.has(_PRETRAINED) and folder.read_json(_PRETRAINED) != _identity(frozen):
        raise UserError(
            f"The weights in {untouched.folder} are not those that the adapters of {folder.path} "
            f"were trained on. Put those back, or remove {_PRETRAINED} there to go on regardless."
        )
    if base.exists():
        stored = checkpoints.restore_tree(base, jax.tree.map(unpack, frozen))
        frozen = jax.tree.map(lambda x, like: x.view(like.dtype), stored, frozen)
        model = untouched.model.with_weights(frozen)
        policy = dataclasses.replace(untouched, model=model, base_is_pretrained=False)
    like = {"weights": untouched.weights}
    stored = checkpoints.restore_tree(folder.checkpoints / str(step), like)
    return policy.with_weights(stored["weights"])


def _identity(weights: Any) -> dict[str, int]:
    """A checksum in bfloat16, so that it is the same whichever type they were loaded in."""
    narrowed = (unpack(leaf).astype(jnp.bfloat16) for leaf in jax.tree.leaves(weights))
    return {"checksum": sum(int(checkpoints.checksum(leaf)) for leaf in narrowed)}
