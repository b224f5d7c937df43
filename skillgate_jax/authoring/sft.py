"""SFT data from the verified successes of a policy or an endpoint."""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from skillgate_jax.agent.demonstrations import DATA_FILE, Demonstration, neutral_messages
from skillgate_jax.agent.trajectory import Message, Stop, Trajectory
from skillgate_jax.authoring import attempts
from skillgate_jax.authoring.author import Author, Pen
from skillgate_jax.authoring.journal import Journal
from skillgate_jax.authoring.results import Report, make_once
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings.authoring import SftConfig
from skillgate_jax.skills.embeddings import load_ranker
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.storage import write_whole
from skillgate_jax.tasks.problem import Problem, Suite, fingerprint
from skillgate_jax.tasks.suites import load_suite, withheld_skills

_ADVICE = {"use": attempts.USE_A_SKILL, "skip": attempts.SKIP_SKILLS, "none": ""}
_NOTE_TOKENS, _REASONING_TRIES = 400, 3
_NOTES = """These attempts at the task failed. In a few sentences, tell the next agent what went \
wrong and what to do differently."""
_REASONING = """You are an agent that has just been given this task and this list of skills, and \
have decided to {decision}. Explain that decision in the first person, as you would before acting \
on it, from the task and the descriptions alone. Use under {words} words, and reply with the \
explanation alone."""


def collect_sft_data(
    config: SftConfig,
    suite: Suite | None = None,
    *,
    policy: Policy | None = None,
    quiet: bool = False,
) -> Report:
    """Plays the training tasks, and keeps the best episodes in `config.out`. It resumes.

    Args:
        config: The settings. Those of the data must be the training run's, so that the same tasks
            are held out.
        suite: Problems built in Python, in place of those that `config` names.
        policy: Stands in for `config.model`, such as the result of a run.
        quiet: Shows no progress.

    Returns:
        Counts of tasks, episodes and records, and of the episodes that were `dropped`, by cause.
    """
    suite = suite or load_suite(config)
    problems = [each for each in suite.train if each.task.verifier and each.task.trainable]
    if not problems:
        raise UserError(
            "SFT data is made of verified successes, so it needs training tasks with verifiers. "
            "Give task folders as --tasks, of a benchmark that may be trained on."
        )
    if config.retrieved_skills:
        problems = _with_retrieved(problems, withheld_skills(suite), config)
    make = functools.partial(_collect, problems, config, policy, Progress(quiet))
    return make_once(config, fingerprint(problems), make)


@dataclasses.dataclass
class _Harvest:
    """The records so far, and what became of the other episodes."""

    config: SftConfig
    records: list[Demonstration] = dataclasses.field(default_factory=list)
    dropped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    failures: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def gather(self, author: Author, problems: Sequence[Problem], notes: Sequence[str]) -> None:
        """Attempts the problems under each nudge, with a note for each problem."""
        for nudge in ("use", "skip") if self.config.nudges == "both" else (self.config.nudges,):
            advice = (f"{_ADVICE[nudge]} {note}".strip() for note in notes)
            steered = list(map(attempts.nudged, problems, advice, strict=True))
            played = author.attempt(f"Nudge: {nudge}", steered)
            for problem, episodes in zip(problems, played, strict=True):
                self.records += self._best(problem, episodes, author.config.model, nudge)
                if self.config.teacher:
                    shown = attempts.transcripts(episodes)[:1]
                    self.failures.setdefault(problem.task.task_id, []).extend(shown)

    def _best(
        self, problem: Problem, episodes: Sequence[Trajectory], model: str, nudge: str
    ) -> Iterator[Demonstration]:
        by_reading: dict[bool, dict[str, Demonstration]] = {True: {}, False: {}}
        self.dropped["broke"] += self.config.attempts - len(episodes)
        for episode in episodes:
            if flaw := _flaw(episode):
                self.dropped[flaw] += 1
                continue
            record, alike = _record(problem, episode, model, nudge), by_reading[bool(episode.reads)]
            self.dropped["repeated"] += alike.setdefault(_said(record), record) is not record
        for alike in by_reading.values():
            shortest = sorted(alike, key=len)
            self.dropped["longer than those kept"] += len(shortest[self.config.keep :])
            yield from (alike[text] for text in shortest[: self.config.keep])


def _collect(
    problems: Sequence[Problem],
    config: SftConfig,
    policy: Policy | None,
    progress: Progress,
    folder: Path,
    journal: Journal,
) -> Report:
    harvest, author = _Harvest(config), Author(config, journal, progress, policy)
    harvest.gather(author, problems, [""] * len(problems))
    by_student = len(harvest.records)
    if config.teacher:
        author = Author(config.for_teacher(), journal, progress)
        solved = {record.task_id for record in harvest.records}
        unsolved = [problem for problem in problems if problem.task.task_id not in solved]
        briefs = [(p.task.instruction, harvest.failures[p.task.task_id]) for p in unsolved]
        harvest.gather(author, unsolved, author.write("Notes", _note, briefs))
    if not (records := harvest.records):
        causes = ", ".join(f"{count} {cause}" for cause, count in (+harvest.dropped).items())
        raise UserError(f"No episode was kept ({causes}). Try a larger --model, or a --teacher.")
    if config.reasoning_tokens:
        job = functools.partial(_with_reasoning, tokens=config.reasoning_tokens)
        records = author.write("Reasoning", job, records)
    write_whole(folder / DATA_FILE, "".join(record.to_line() for record in records))
    return {
        "tasks": len(problems),
        "tasks_with_records": len({record.task_id for record in records}),
        "episodes": len(records) + harvest.dropped.total(),
        "records": len(records),
        "records_that_read": sum(bool(record.reads) for record in records),
        "records_by_the_teacher": len(records) - by_student,
        "records_with_reasoning": sum(bool(record.reasoning) for record in records),
        "dropped": dict(+harvest.dropped),
    }


def _with_retrieved(
    problems: Sequence[Problem], withheld: set[str], config: SftConfig
) -> list[Problem]:
    """Each task with the library's nearest skills that are not its own, best first."""
    # A problem's library may also hold what was bundled with, or written for, other tasks.
    library = load_skills(config.skills) if config.skills else problems[0].library
    ranker = load_ranker(library, config.embedder, config.reranker, config.rerank_depth)
    relisted = []
    for task in (problem.task for problem in problems):
        names = sorted(library.keys() - withheld - set(task.skills))
        nearest = ranker.rank(task.instruction, names, config.retrieved_skills)
        relisted.append(Problem(task, Slate.of(dict.fromkeys(nearest, Category.RELEVANT)), library))
    return relisted


def _flaw(episode: Trajectory) -> str | None:
    """Why an episode is not worth imitating."""
    if episode.stop == Stop.LOOP:
        return "looped"
    if not episode.passed:
        return "failed"
    if episode.malformed_calls:
        return "made a malformed call"
    if episode.stop != Stop.ANSWERED:
        return "ran out of a budget"
    if any(attempts.NOTE.casefold() in turn.casefold() for turn in episode.turns):
        return "spoke of its nudge"
    return None


def _record(problem: Problem, episode: Trajectory, model: str, nudge: str) -> Demonstration:
    """It takes the task's own instruction, and so has no trace of the nudge."""
    return Demonstration(
        task_id=problem.task.task_id,
        instruction=problem.task.instruction,
        skills={name: problem.library[name].description for name in problem.slate.names},
        messages=neutral_messages(episode.messages),
        reads=list(dict.fromkeys(name for read in episode.reads for name in read.exposed)),
        model=model,
        nudge=nudge,
    )


def _said(record: Demonstration) -> str:
    """All that a learner would have to write."""
    turns: list[Message] = [each for each in record.messages if each["role"] == "assistant"]
    return json.dumps(turns, ensure_ascii=False)


async def _note(pen: Pen, brief: tuple[str, Sequence[str]]) -> str:
    material = attempts.quoted(pen, task=brief[0], attempt=brief[1])
    return (await pen.ask(f"{material}\n\n{_NOTES}", tokens=_NOTE_TOKENS)).text


async def _with_reasoning(pen: Pen, record: Demonstration, tokens: int) -> Demonstration:
    listing = "\n".join(f"{name}: {description}" for name, description in record.skills.items())
    decision = f"read {' and '.join(record.reads)}" if record.reads else "read none of them"
    request = _REASONING.format(decision=decision, words=max(1, tokens // 3))
    prompt = f"{attempts.quoted(pen, task=record.instruction, skills=listing)}\n\n{request}"
    for attempt in range(_REASONING_TRIES):
        reply = await pen.ask(prompt, attempt=attempt, tokens=tokens)
        if reply.text and not reply.cut_off:
            return dataclasses.replace(record, reasoning=reply.text)
    return record
