"""Lessons: one slate, many short tasks for the skills on it, and the right read for each.

A slate is most of a prompt, and a lesson's tasks share it. So a task costs a seventh of what it
does with a slate of its own, and every listed skill has its turn at being right.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.sampling.scoring import common_length
from skillgate_jax.settings import TrainConfig
from skillgate_jax.skills.shortening import shorten_middle
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.answers import direct, looked_up
from skillgate_jax.training.batch import Batch, make_batch
from skillgate_jax.training.exercises import Exercise, Exercises
from skillgate_jax.training.task_order import Stream, draw_problems

# A task is cut to fill a row with its answer, so that rows have one width and little padding.
_ROW_TOKENS, _LEAST_TASK_TOKENS, _SPARE_TOKENS = 96, 24, 2


class Practice:
    """The lessons of each step. Without `excerpts`, they hold the training tasks alone."""

    def __init__(
        self, problems: Sequence[Problem], chat: Chat, config: TrainConfig, excerpts: bool = True
    ):
        self._problems, self._chat, self._config = problems, chat, config
        self._exercises = Exercises(problems, excerpts=excerpts)

    def __call__(self, step: int) -> Iterator[Batch]:
        count, seed = self._config.practice_lessons, self._config.seed
        rng = np.random.default_rng([seed, Stream.PRACTICE, step])
        for problem in draw_problems(self._problems, 0, count, int(rng.integers(2**31))):
            shown, exercises = self._exercises.draw(problem, rng)
            if exercises:
                yield self._lesson(shown, exercises, rng)

    def _lesson(
        self, problem: Problem, exercises: list[Exercise], rng: np.random.Generator
    ) -> Batch:
        def prompt(instruction: str) -> list[int]:
            task = dataclasses.replace(problem.task, instruction=instruction)
            return self._chat.opening(dataclasses.replace(problem, task=task))[1]

        one, other = prompt("a"), prompt("b")
        shared = common_length([one, other])
        prompts, answers = [], []
        for index, (instruction, name) in enumerate(exercises):
            answers.append(self._answer(name, problem, whole=index == 0))
            text = shorten_middle(instruction, self._config.instruction_chars)
            room = _ROW_TOKENS - _SPARE_TOKENS - len(one[shared + 1 :]) - len(answers[-1])
            prompts.append(prompt(self._window(text, max(room, _LEAST_TASK_TOKENS), rng)))
        # A task's first characters may join the template's last in one token.
        shared = common_length([one[:shared], *prompts])
        return make_batch(
            [_row(problem, *each, shared) for each in zip(prompts, answers, strict=True)]
        )

    def _answer(self, name: str | None, problem: Problem, *, whole: bool) -> list[int]:
        """One whole turn in a lesson is enough to keep the end of a call in place."""
        if name is None or self._exercises.any_declined:
            return looked_up(name, problem, self._chat, whole=whole)
        return direct(name, self._chat, whole=whole)

    def _window(self, text: str, size: int, rng: np.random.Generator) -> str:
        """At most `size` tokens of a text: its first, half of the time."""
        starts = [*self._chat.decode(self._chat.encode(text)).starts, len(text)]
        first = int(rng.integers(max(1, len(starts) - size))) * (rng.random() < 0.5)
        return text[starts[first] : starts[min(first + size, len(starts) - 1)]].strip()


def _row(problem: Problem, prompt: list[int], answer: list[int], shared: int) -> Trajectory:
    """The task is part of the response, like an observation, so that rows share the slate."""
    response = np.array(prompt[shared:] + answer, np.int32)
    turn = (len(response) - len(answer), len(response))
    record = TokenRecord(
        np.array(prompt[:shared], np.int32), response, (turn,), np.zeros(len(response), np.float32)
    )
    return Trajectory(
        task_id=problem.task.task_id,
        group=0,
        slate=problem.slate,
        messages=[],
        reads=(),
        score=None,
        stop=Stop.SELECTED,
        tokens=record,
    )
