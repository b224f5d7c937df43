"""A model at work: it writes texts and attempts tasks, and a journal keeps both."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.records import from_record, to_lines
from skillgate_jax.agent.rollout import rollout, run_to_end
from skillgate_jax.agent.trajectory import Stop, Trajectory
from skillgate_jax.authoring.journal import Journal, key_of
from skillgate_jax.authoring.writers import (
    Request,
    Text,
    Writer,
    local_writer,
    remote_writer,
    without_thoughts,
)
from skillgate_jax.endpoints import NoReplyError
from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.models.policy import Policy, load_policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.settings.authoring import AttemptConfig, WriterConfig
from skillgate_jax.skills.shortening import shorten_middle
from skillgate_jax.tasks.problem import Problem, fingerprint
from skillgate_jax.tasks.sandboxes.opening import prepare
from skillgate_jax.text import visible
lazy from skillgate_jax.agent.remote import remote_rollout

_CHARS_PER_TOKEN = 4
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Pen:
    """What a job asks the model with."""

    config: WriterConfig
    _journal: Journal
    _write: Writer
    answered: int = 0
    unanswered: list[str] = dataclasses.field(default_factory=list)

    def excerpt(self, text: str) -> str:
        """As much of a text as the model is shown."""
        return shorten_middle(text, self.config.writer_chars)

    async def ask(self, *turns: str, attempt: int = 0, tokens: int | None = None) -> Text:
        """The model's reply; empty if it gives none. Another `attempt` is another sample.

        The last turn is the prompt. Any before it are examples: a prompt, its reply, and so on.
        """
        config, tokens = self.config, tokens or self.config.writer_tokens
        key = key_of(config.model, config.writer_temperature, config.seed, turns, attempt, tokens)
        if key not in self._journal:
            roles = zip(itertools.cycle(("user", "assistant")), turns)
            messages = [{"role": role, "content": defuse(visible(text))} for role, text in roles]
            try:
                reply = await self._write(Request(messages, tokens, seed=int(key[:7], 16)))
            except NoReplyError as error:
                self.unanswered.append(str(error))
                return Text("")
            if key not in self._journal:  # Two jobs with one question must get one answer.
                self._journal[key] = reply
        self.answered += 1
        text, cut_off = self._journal[key]
        text = visible(without_thoughts(text.replace("\r\n", "\n")))
        if cut_off and not text and tokens < config.writer_tokens:  # It spent them all on thinking.
            text, cut_off = await self.ask(*turns, attempt=attempt)
            cut_off |= len(text) > _CHARS_PER_TOKEN * tokens
        return Text(text, cut_off)


class Author:
    """`config.model`, which is loaded only if there is work that the journal does not have.

    A `policy` stands in for it, under that name.
    """

    def __init__(
        self,
        config: WriterConfig,
        journal: Journal,
        progress: Progress,
        policy: Policy | None = None,
    ):
        self.config, self._journal, self._progress, self._given = config, journal, progress, policy
        self._answered = 0

    @functools.cached_property
    def _policy(self) -> Policy:
        return self._given or load_policy(self.config.model, self.config.dtype)

    def write[Item, Result](
        self, title: str, job: Callable[[Pen, Item], Awaitable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Runs a job for each item, many at a time. The results are in the items' order."""
        if not items:
            return []
        config = self.config
        at_once = min(len(items), config.concurrency if config.endpoint else config.decode_rows)
        slots = asyncio.Semaphore(at_once)

        async def run(pen: Pen, item: Item) -> Result:
            async with slots:
                result = await job(pen, item)
            advance()
            return result

        async def run_all() -> list[Result]:
            async with self._writer(at_once) as write:
                pen = Pen(config, self._journal, write)
                results = await asyncio.gather(*(run(pen, item) for item in items))
            self._answered += pen.answered
            _report_unanswered(pen.unanswered, self._answered)
            return results

        try:
            with self._progress.stage(title, len(items)) as advance:
                return run_to_end(run_all())
        except InfrastructureError as error:
            raise UserError(f"{error} Check --endpoint; the same command resumes.") from None

    def attempt(self, title: str, problems: Sequence[Problem]) -> Iterator[list[Trajectory]]:
        """Plays `attempts` episodes of each problem, and then yields them problem by problem.

        Raises:
            UserError: Every episode of some problem broke, so nothing is known of it.
        """
        config = self.config
        assert isinstance(config, AttemptConfig)
        names = [field.name for field in dataclasses.fields(EpisodeConfig)]
        names += ["model", "attempts", "temperature", "tool_calls", "seed"]
        settings = {n: getattr(config, n) for n in names if n not in ("max_sandboxes", "retries")}
        keys = [key_of(settings, fingerprint([problem])) for problem in problems]
        broken: list[Trajectory] = []

        def keep(finished: Sequence[Trajectory]) -> None:
            for index in dict.fromkeys(int(each.group or 0) for each in finished):
                group = [dataclasses.replace(t, tokens=None) for t in finished if t.group == index]
                if ran := [each for each in group if each.stop != Stop.BROKEN]:
                    self._journal[keys[index]] = to_lines(ran)
                else:
                    broken.append(group[0])
                advance()

        if pending := [index for index, key in enumerate(keys) if key not in self._journal]:
            for line in prepare([problems[index].task for index in pending], config):
                self._progress.say(line)
            with self._progress.stage(title, len(keys), len(keys) - len(pending)) as advance:
                self._play([problems[index] for index in pending], config, pending, keep)
        if broken:
            raise UserError(
                f"Every attempt at {len(broken)} tasks broke, such as {broken[0].task_id!r}: "
                f"{broken[0].error} Mend or remove them; the same command resumes."
            )
        stored = (self._journal[key].splitlines() for key in keys)
        return ([from_record(json.loads(line)) for line in lines] for lines in stored)

    def _play(
        self,
        problems: Sequence[Problem],
        config: AttemptConfig,
        groups: Sequence[int],
        on_batch: Callable[[Sequence[Trajectory]], None],
    ) -> None:
        options: dict[str, Any] = {
            "group_size": config.attempts,
            "temperature": config.temperature,
            "seed": config.seed,
            "groups": groups,
            "on_batch": on_batch,
        }
        if config.endpoint:
            remote_rollout(problems, config.for_episodes(), **options)
        else:
            rollout(self._policy, problems, config, decode_rows=config.decode_rows, **options)

    def _writer(self, rows: int) -> contextlib.AbstractAsyncContextManager[Writer]:
        if self.config.endpoint:
            return remote_writer(self.config)
        local = functools.cache(lambda: local_writer(self._policy, self.config, rows))
        return contextlib.nullcontext(lambda request: local()(request))


def _report_unanswered(causes: Sequence[str], answered: int) -> None:
    if not causes:
        return
    advice = f"If texts are too long, lower --writer_chars or --writer_tokens. {causes[0]}"
    if not answered:
        raise UserError(f"The model answered no request. {advice}")
    _logger.warning("%d requests got no answer, and count as failed. %s", len(causes), advice)
