"""A run's policy as a Hugging Face folder, with the prompt that it was trained with."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax import nnx

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.prompt import skill_entry_template, system_template
from skillgate_jax.agent.tools import TOOL_SCHEMAS
from skillgate_jax.errors import UserError
from skillgate_jax.models.export import write_merged
from skillgate_jax.models.export_adapter import is_multimodal, write_adapter
from skillgate_jax.models.export_files import write_json
from skillgate_jax.models.policy import Policy
from skillgate_jax.settings.prompt import PromptConfig
from skillgate_jax.storage import require_known_version, writing
from skillgate_jax.training.export_card import model_card
from skillgate_jax.training.job import chosen_step, load_run
from skillgate_jax.training.run_folder import RunFolder

FORMAT_VERSION = 1
MANIFEST = "skillgate.json"
_PARTIAL = ".skillgate-partial"
_PROMPT_SETTINGS = [field.name for field in dataclasses.fields(PromptConfig)]
_CHOICES = {"format": ("merged", "adapter"), "dtype": ("float32", "bfloat16")}


def export(
    run: str | Path,
    out: str | Path | None = None,
    *,
    format: str = "merged",
    checkpoint: int | None = None,
    dtype: str = "float32",
) -> Path:
    """Writes what a run trained, for transformers, PEFT or a server, and returns the folder.

    Args:
        run: The run's folder.
        out: A new or empty folder, or an earlier export to replace. `export` in the run by default.
        format: "merged" for a whole model, or "adapter" for PEFT's LoRA files.
        checkpoint: A saved step; 0 is RL's start. The last by default.
        dtype: Of a merged model's matrices. "bfloat16" halves them, and rounds small updates away.
    """
    source = RunFolder(Path(run).expanduser())
    folder = source.path / "export" if out is None else Path(out).expanduser()
    _check_request(source, folder, format=format, dtype=dtype)
    step = chosen_step(source, checkpoint)
    policy = load_run(source.path, step)
    if folder.resolve() in (policy.folder.resolve(), Path(source.settings()["model"]).resolve()):
        raise UserError(f"{folder} is the model that this run starts from. Choose another --out.")
    if format == "adapter":
        _require_adapter_alone(policy, source.path)
    manifest = _manifest(policy, source, format, step)
    multimodal = is_multimodal(policy.folder)
    with writing(folder), _replacing(folder) as staged:
        if format == "adapter":
            write_adapter(policy.model, staged, manifest["base_model"], multimodal=multimodal)
        else:
            write_merged(policy, staged, dtype)
        policy.tokenizer.save_pretrained(staged)
        (staged / "README.md").write_text(model_card(manifest, multimodal), encoding="utf-8")
        files = sorted(path.name for path in staged.iterdir())
        write_json(manifest | {"files": files}, staged / MANIFEST)
        for file in staged.glob("*.safetensors"):  # Written for their owner alone, unlike the rest.
            shutil.copymode(staged / MANIFEST, file)
    return folder


def exported_settings(model: str | Path) -> dict[str, Any]:
    """The prompt's settings that an export was trained with; none for any other model."""
    file = Path(model).expanduser() / MANIFEST
    if not file.is_file():
        return {}
    settings = _read_manifest(file.parent).get("settings")
    # A folder may come from anyone, so it sets nothing but the prompt.
    if not isinstance(settings, dict) or settings.keys() - set(_PROMPT_SETTINGS):
        raise UserError(
            f"{file} is damaged, or has settings that this SkillGate's prompt does not. Export the "
            "model again, or remove the file and give the prompt's flags yourself."
        )
    return settings


def _check_request(source: RunFolder, folder: Path, **chosen: str) -> None:
    """Refuses what it can before the weights are loaded."""
    for name, value in chosen.items():
        if value not in _CHOICES[name]:
            raise UserError(f"{name}={value!r}; choose one of {', '.join(_CHOICES[name])}.")
    if chosen == {"format": "adapter", "dtype": "bfloat16"}:
        raise UserError("An adapter is always written in float32. Leave out --dtype.")
    if not source.is_training_run():
        raise UserError(f"{source.path} holds no training run. Give the --out of skillgate train.")
    _replaceable_files(folder)


def _require_adapter_alone(policy: Policy, run: Path) -> None:
    if policy.model.trained is not nnx.LoRAParam:
        raise UserError(f"{run} trained all weights, so it has no adapter. Use --format=merged.")
    if not policy.base_is_pretrained:
        raise UserError(
            f"{run} merged its warm start into the model, so its adapter would be wrong on the "
            "pretrained weights. Use --format=merged."
        )


def _manifest(policy: Policy, source: RunFolder, format: str, step: int) -> dict[str, Any]:
    config = source.config()
    template = Chat(policy, config).template
    tools = source.read_json("tools.json") if source.has("tools.json") else TOOL_SCHEMAS
    return {
        "format_version": FORMAT_VERSION,
        "format": format,
        "base_model": config.model,
        "method": config.method,
        "step": step,
        "system_prompt": system_template(config, tools, template.has_tools),
        "skill_entry": skill_entry_template(config),
        "tools": tools,
        "tool_syntax": template.syntax,
        "template_options": template.options | ({"tools": tools} if template.has_tools else {}),
        "settings": {name: getattr(config, name) for name in _PROMPT_SETTINGS},
    }


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Empty unless the folder is an export."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    if not isinstance(manifest, dict) or not {"format_version", "files"} <= manifest.keys():
        return {}
    require_known_version(folder, manifest["format_version"], FORMAT_VERSION)
    return manifest


def _replaceable_files(folder: Path) -> list[Path]:
    """What an earlier export left in a folder, if there is nothing else."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give a folder as --out.")
    manifest = _read_manifest(folder)
    ours = [MANIFEST, *manifest["files"]] if manifest else []
    present = [path for path in sorted(folder.glob("*")) if path.name != _PARTIAL]
    if others := [path.name for path in present if path.name not in ours]:
        raise UserError(f"{folder} holds {others[0]}, which no export wrote. Choose another --out.")
    return present


@contextlib.contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A place to write in. An earlier export stays until the new one is complete."""
    staged = folder / _PARTIAL
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir(parents=True)
    try:
        yield staged
        # The manifest goes last and comes first, so that the folder is an export throughout.
        for path in sorted(_replaceable_files(folder), key=lambda path: path.name == MANIFEST):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in sorted(staged.iterdir(), key=lambda path: path.name != MANIFEST):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(staged)
