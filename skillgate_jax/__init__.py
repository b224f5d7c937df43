"""SkillGate trains an LLM agent to open the right skill.

Names are imported on first use, so that importing the package does not wait for JAX.
"""

import importlib
import os
from typing import Any

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.

_EXPORTS = {
    "agent.reads": ["ReadContext", "find_reads"],
    "agent.rollout": ["rollout"],
    "agent.trajectory": ["Trajectory"],
    "analysis.audit": ["audit"],
    "analysis.compare": ["compare"],
    "analysis.loading": ["iter_trajectories", "load_trajectories"],
    "analysis.report": ["write_report"],
    "analysis.check": ["check"],
    "authoring.drafts": ["draft_tasks"],
    "authoring.sft": ["collect_sft_data"],
    "authoring.slates": ["freeze_slates"],
    "errors": ["UserError"],
    "models.policy": ["Policy", "load_policy"],
    "presets": ["PRESETS"],
    "settings": ["DataConfig", "EpisodeConfig", "EvalConfig", "TrainConfig"],
    "settings.authoring": ["DraftConfig", "SftConfig", "SlateConfig"],
    "settings.check": ["CheckConfig"],
    "skills.embeddings": ["load_ranker"],
    "skills.loading": ["load_skills"],
    "skills.skill": ["Skill"],
    "skills.slate": ["Category", "Slate"],
    "tasks.problem": ["Problem", "Suite"],
    "tasks.suites": ["load_suite"],
    "tasks.environment": ["Environment", "Service"],
    "tasks.workspace": ["Sandbox", "Workspace"],
    "tasks.task": ["Task"],
    "training.batch": ["Batch", "Suffix", "make_batch"],
    "training.losses": ["TwoChannelLoss", "supervised_loss"],
    "training.evaluation": ["evaluate", "run_config"],
    "training.dry_run": ["dry_run"],
    "training.export": ["export"],
    "training.job": ["Run", "load_run"],
    "training.method": ["Method", "Supervised", "as_drawn", "without_skills"],
    "training.methods": ["METHODS"],
    "training.run": ["train"],
    "training.step": ["TrainState", "init_train_state", "make_train_step"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
