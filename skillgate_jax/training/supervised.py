"""SFT on stored demonstrations, each written out in the learner's own prompt and syntax."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import optax

from skillgate_jax.agent.calls import quote_prose
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import TokenConversation, scripted
from skillgate_jax.agent.demonstrations import Demonstration, read_demonstrations
from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.rollout import run_to_end
from skillgate_jax.agent.trajectory import Message, Stop, Trajectory
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import TrainConfig
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.problem import Problem, Suite
from skillgate_jax.tasks.splits import plain_instruction
from skillgate_jax.tasks.suites import withheld_skills
from skillgate_jax.tasks.task import Task
from skillgate_jax.training.batch import Batch, make_batch
from skillgate_jax.training.losses import supervised_loss
from skillgate_jax.training.step import init_train_state, make_train_step


class Stage(NamedTuple):
    """What a supervised stage is called, and the flag that sets its learning rate."""

    title: str
    rate_flag: str

    def note(self, loss: float, grad_norm: float) -> str:
        """What to show after a step, unless the step has diverged."""
        if not math.isfinite(loss + grad_norm):
            raise UserError(f"{self.title}: the loss is not finite. Lower {self.rate_flag}.")
        return f"loss {loss:.3f}"


def usable_records(path: str | None, suite: Suite, progress: Progress) -> list[Demonstration]:
    """The records that show neither a held-out task nor a skill that is withheld from training."""
    if not path:
        return []
    barred = [*suite.eval, *(each for each in suite.train if not each.task.trainable)]
    tasks, skills = {plain_instruction(p.task.instruction) for p in barred}, withheld_skills(suite)
    records = list(read_demonstrations(path))
    usable = [
        record
        for record in records
        if plain_instruction(record.instruction) not in tasks and skills.isdisjoint(record.skills)
    ]
    if not usable:
        raise UserError(
            f"None of the {len(records)} records of {path} is free of held-out tasks and skills. "
            "Run `skillgate sft` with this run's --slates, --split and --data_seed."
        )
    if left_out := len(records) - len(usable):
        progress.say(f"{left_out} SFT records show a held-out task or skill, and are left out.")
    return usable


def epochs_of(
    policy: Policy,
    records: Sequence[Demonstration],
    problems: Sequence[Problem],
    config: TrainConfig,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Iterator[Batch], int]:
    """The batches of every epoch, each in a new order, and how many there are."""
    chat = Chat(policy, config)
    limit = min(config.warm_start_tokens, policy.model.config.context_length)
    tasks = {problem.task.instruction: problem.task for problem in problems}
    replayed = [
        run_to_end(replay(chat, record, tasks.get(record.instruction), limit, group))
        for group, record in enumerate(records)
    ]
    episodes = [each for each in replayed if each.tokens and each.tokens.turn_spans]
    if not episodes:
        raise UserError(f"Every SFT prompt fills the {limit:,} tokens. Raise --warm_start_tokens.")
    if cut := sum(each.stop != Stop.ANSWERED for each in replayed):
        progress.say(
            f"{cut} of {len(records)} SFT records are cut at {limit:,} tokens "
            f"(--warm_start_tokens), {len(records) - len(episodes)} of them before the first turn."
        )
    starts = range(0, len(episodes), config.warm_start_batch)
    orders = (rng.permutation(len(episodes)) for _ in range(config.warm_start_epochs))
    batches = (
        make_batch([episodes[index] for index in order[start : start + config.warm_start_batch]])
        for order in orders
        for start in starts
    )
    return batches, len(starts) * config.warm_start_epochs


async def replay(
    chat: Chat, record: Demonstration, task: Task | None, max_tokens: int, group: int = 0
) -> Trajectory:
    """The very tokens that this model would have seen and written. No tool is run.

    The record's `task` decides which tools the prompt lists, if it is at hand.
    """
    library = {name: Skill(name, description, "") for name, description in record.skills.items()}
    slate = Slate.of(dict.fromkeys(library, Category.RELEVANT))
    opening, prompt = chat.opening(Problem(task or record.task, slate, library))
    said = [message for message in record.messages if message["role"] == "assistant"]
    turns = [_text(chat, each, "" if n else record.reasoning) for n, each in enumerate(said)]
    conversation = TokenConversation(
        chat, prompt, scripted(chat, turns), max_tokens, max_tokens - len(prompt)
    )
    stop = Stop.ANSWERED
    for shown in _shown_before_each_turn(record.messages):
        results = [each["content"] for each in shown if each["role"] == "tool"]
        request = "\n\n".join(each["content"] for each in shown if each["role"] == "user")
        turn = await conversation.next_turn(results, math.inf, request or None)
        if turn is None or turn.cut_by:
            stop = Stop.EPISODE_TOKENS
            break
    return Trajectory(
        task_id=record.task_id,
        group=group,
        slate=slate,
        messages=opening,
        reads=(),
        score=None,
        stop=stop,
        tokens=conversation.record(),
    )


def rate_schedule(config: TrainConfig, peak: float, steps: int) -> optax.Schedule:
    """Rises to `peak` over the warm-up, and then stays or falls along a cosine towards zero."""
    warm_up = min(math.ceil(config.warm_start_warmup * steps), steps - 1)
    end = peak if config.warm_start_schedule == "constant" else 0.0
    return optax.warmup_cosine_decay_schedule(peak / (warm_up + 1), peak, warm_up, steps, end)


def fit(
    policy: Policy,
    batches: Iterator[Batch],
    steps: int,
    adam: optax.GradientTransformation,
    config: TrainConfig,
    progress: Progress,
    stage: Stage,
) -> Policy:
    """Minimises the mean cross-entropy of each batch's assistant tokens."""
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), adam)
    train_step = make_train_step(
        policy,
        optimiser,
        supervised_loss,
        dropout=config.warm_start_dropout,
        micro_batch_tokens=config.micro_batch_tokens,
    )
    state = init_train_state(policy, optimiser)
    with progress.stage(stage.title, steps) as advance:
        for batch in batches:
            state, metrics = train_step(state, batch, even_weights(batch))
            advance(note=stage.note(metrics["loss"], metrics["grad_norm"]))
    return policy.with_weights(state.weights)


def even_weights(batch: Batch) -> np.ndarray:
    """Those under which `supervised_loss` is the mean over assistant tokens."""
    return batch.assistant_mask.astype(np.float32) / max(1, int(batch.assistant_mask.sum()))


def _text(chat: Chat, turn: Message, reasoning: str) -> str:
    prose = [f"<skill_reasoning>\n{reasoning}\n</skill_reasoning>"] * bool(reasoning)
    prose += [turn["content"]] * bool(turn["content"])
    # Another model's words must not end this one's turn, or pass for its calls.
    parts = [quote_prose(defuse(text, chat.template.markers)) for text in prose]
    calls = (chat.call(call["name"], call["arguments"]) for call in turn.get("tool_calls", ()))
    return "\n".join([*parts, *calls])


def _shown_before_each_turn(messages: Sequence[Message]) -> Iterator[list[Message]]:
    shown: list[Message] = []
    for message in messages:
        if message["role"] == "assistant":
            yield shown
            shown = []
        else:
            shown.append(message)
