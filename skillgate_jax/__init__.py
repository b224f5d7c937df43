"""SkillGate trains an LLM agent to open the right skill.

Names are imported on first use, so that importing the package does not wait for JAX.
"""

import os

lazy from skillgate_jax.agent.reads import ReadContext, find_reads
lazy from skillgate_jax.agent.rollout import rollout
lazy from skillgate_jax.agent.trajectory import Trajectory
lazy from skillgate_jax.analysis.audit import audit
lazy from skillgate_jax.analysis.check import check
lazy from skillgate_jax.analysis.compare import compare
lazy from skillgate_jax.analysis.loading import iter_trajectories, load_trajectories
lazy from skillgate_jax.analysis.report import write_report
lazy from skillgate_jax.authoring.drafts import draft_tasks
lazy from skillgate_jax.authoring.sft import collect_sft_data
lazy from skillgate_jax.authoring.slates import freeze_slates
lazy from skillgate_jax.errors import UserError
lazy from skillgate_jax.models.policy import Policy, load_policy
lazy from skillgate_jax.presets import PRESETS
lazy from skillgate_jax.settings import DataConfig, EpisodeConfig, EvalConfig, TrainConfig
lazy from skillgate_jax.settings.authoring import DraftConfig, SftConfig, SlateConfig
lazy from skillgate_jax.settings.check import CheckConfig
lazy from skillgate_jax.skills.embeddings import load_ranker
lazy from skillgate_jax.skills.loading import load_skills
lazy from skillgate_jax.skills.skill import Skill
lazy from skillgate_jax.skills.slate import Category, Slate
lazy from skillgate_jax.tasks.environment import Environment, Service
lazy from skillgate_jax.tasks.problem import Problem, Suite
lazy from skillgate_jax.tasks.suites import load_suite
lazy from skillgate_jax.tasks.task import Task
lazy from skillgate_jax.tasks.workspace import Sandbox, Workspace
lazy from skillgate_jax.training.batch import Batch, Suffix, make_batch
lazy from skillgate_jax.training.dry_run import dry_run
lazy from skillgate_jax.training.evaluation import evaluate, run_config
lazy from skillgate_jax.training.export import export
lazy from skillgate_jax.training.job import Run, load_run
lazy from skillgate_jax.training.losses import TwoChannelLoss, supervised_loss
lazy from skillgate_jax.training.method import Method, Supervised, as_drawn, without_skills
lazy from skillgate_jax.training.methods import METHODS
lazy from skillgate_jax.training.run import train
lazy from skillgate_jax.training.step import TrainState, init_train_state, make_train_step

__all__ = [
    "METHODS",
    "PRESETS",
    "Batch",
    "Category",
    "CheckConfig",
    "DataConfig",
    "DraftConfig",
    "Environment",
    "EpisodeConfig",
    "EvalConfig",
    "Method",
    "Policy",
    "Problem",
    "ReadContext",
    "Run",
    "Sandbox",
    "Service",
    "SftConfig",
    "Skill",
    "Slate",
    "SlateConfig",
    "Suffix",
    "Suite",
    "Supervised",
    "Task",
    "TrainConfig",
    "TrainState",
    "Trajectory",
    "TwoChannelLoss",
    "UserError",
    "Workspace",
    "as_drawn",
    "audit",
    "check",
    "collect_sft_data",
    "compare",
    "draft_tasks",
    "dry_run",
    "evaluate",
    "export",
    "find_reads",
    "freeze_slates",
    "init_train_state",
    "iter_trajectories",
    "load_policy",
    "load_ranker",
    "load_run",
    "load_skills",
    "load_suite",
    "load_trajectories",
    "make_batch",
    "make_train_step",
    "rollout",
    "run_config",
    "supervised_loss",
    "train",
    "without_skills",
    "write_report",
]

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
