import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillgate_jax as sg
from skillgate_jax.agent.chat import Chat
from skillgate_jax.training.exact import DECLINE
from skillgate_jax.training.excerpts import excerpt, sentences
from skillgate_jax.training.exercises import TASKS_IN_A_LESSON
from skillgate_jax.training.lessons import make_teacher
from skillgate_jax.training.methods import METHODS
from skillgate_jax.training.practice import Practice
from tests.episodes import SLATE
from tests.tiny import assert_trees_close
from tests.training.steps import KEEP_GRADIENT

CONFIG = sg.TrainConfig(system_prompt="Skills:", practice_lessons=1)
# Each skill and its tasks have a letter of their own, which says whose a text is.
LETTERS = dict(zip(SLATE.names, "qxz", strict=True))
LIBRARY = {n: sg.Skill(n, f"{x * 4} " * 6, f"{x * 3} " * 12) for n, x in LETTERS.items()}
NO_ORACLE = sg.Slate.of(dict.fromkeys(SLATE.names, sg.Category.RELEVANT))
BODY = """# Title
1. Open the **table** and see [the guide](docs/a.md) first. Short. Then check all of its columns.
```sh
rm --recursive everything in this folder
```
"""


def selection(instruction, *skills):
    task = sg.Task(task_id=instruction, instruction=instruction, skills=skills)
    return sg.Problem(task, SLATE if skills else NO_ORACLE, LIBRARY)


PROBLEMS = [selection("qq " * 40, "csv-merge"), selection("xx", "csv-split"), selection("jj")]


def rows_of(lesson):
    """Each row's tokens with the prompt, and the mask of those that are trained."""
    for tokens, mask in zip(lesson.tokens, lesson.assistant_mask, strict=True):
        end, prompt = np.flatnonzero(mask)[-1] + 1, lesson.prompts[0].tolist()
        yield prompt + tokens[:end].tolist(), [False] * len(prompt) + mask[:end].tolist()


@pytest.mark.parametrize("declines", [False, True])
def test_each_row_is_a_real_prompt_and_the_read_that_its_task_needs(policy, declines):
    chat = Chat(policy, CONFIG)
    practice, kinds = Practice(PROBLEMS[: 2 + declines], chat, CONFIG), set()
    for lesson in (lesson for step in range(4) for lesson in practice(step)):
        assert (len(lesson.prompts), len(lesson.tokens)) == (1, TASKS_IN_A_LESSON)
        for tokens, mask in rows_of(lesson):
            prompt, answer = (
                tokens[: mask.index(True)],
                chat.decode(tokens[mask.index(True) :]).text,
            )
            system, task = chat.decode(prompt).text.split("<|im_end|>\n<|im_start|>user\n")
            task = task.partition("<|im_end|>")[0]
            order = sorted(LIBRARY, key=system.index)
            slate = sg.Slate.of(dict.fromkeys(order, sg.Category.RELEVANT))
            assert prompt == chat.opening(dataclasses.replace(selection(task), slate=slate))[1]
            right = [f"/skills/{name}/" for name, x in LETTERS.items() if x in task] or [DECLINE]
            assert [wanted in answer for wanted in right] == [True]
            assert answer.startswith("/skills/" if declines else "<tool_call>")
            kinds.add(max(task.split(), key=len))
    assert kinds >= {"qq", "qqq", "qqqq", "xx", "zzz"}  # Tasks, bodies and descriptions.
    assert ("jj" in kinds) == declines


def test_lessons_depend_on_the_seed_and_the_step_alone(policy):
    def tokens(seed, *steps):
        practice = Practice(PROBLEMS, Chat(policy, CONFIG), CONFIG.replace(seed=seed))
        return [next(practice(step)).tokens.tolist() for step in steps]

    assert tokens(0, 1, 2)[1:] == tokens(0, 2)
    assert tokens(0, 1) != tokens(0, 2) != tokens(1, 2)


def test_a_lesson_has_the_gradient_of_its_answers_each_after_its_own_prompt(policy):
    rows = list(rows_of(next(Practice(PROBLEMS, Chat(policy, CONFIG), CONFIG)(1))))
    width = max(len(tokens) for tokens, _ in rows)
    ids, mask = (
        np.array([np.pad(x, (0, width - len(x))) for x in part]) for part in zip(*rows, strict=True)
    )

    def loss(weights):
        return -jnp.sum(policy.with_weights(weights).log_probs(ids) * mask[:, 1:]) / mask.sum()

    teach = make_teacher(policy, KEEP_GRADIENT, METHODS["practice"], PROBLEMS, CONFIG)
    state, metrics = teach(sg.init_train_state(policy, KEEP_GRADIENT), 1)
    value, gradient = jax.value_and_grad(loss)(policy.weights)
    assert metrics["lessons/loss"] == pytest.approx(float(value), rel=1e-4)
    assert_trees_close(state.optimiser, gradient)


def test_sentences_are_prose_without_markup():
    assert sentences(BODY) == [
        "Open the table and see the guide first.",
        "Then check all of its columns.",
    ]


@given(st.text(max_size=80), st.text("a b.\n`#", max_size=200), st.integers(0, 99))
def test_any_skill_has_an_excerpt(description, body, seed):
    assert excerpt("a", sg.Skill("a", description.strip(), body), np.random.default_rng(seed))


def test_a_run_with_lessons_resumes_exactly(tiny_folder, tmp_path):
    suite = sg.Suite(tuple(PROBLEMS[:2]), (selection("q", "csv-merge"),))
    config = CONFIG.replace(
        method="practice", model=tiny_folder, warm_start="off", max_turns=1, max_turn_tokens=8
    )
    whole = sg.train(config.replace(out=tmp_path / "whole", steps=2), suite, quiet=True)
    for steps in (1, 2):
        resumed = sg.train(config.replace(out=tmp_path / "parts", steps=steps), suite, quiet=True)
    assert [line["lessons/loss"] for line in resumed.metrics] == [
        line["lessons/loss"] for line in whole.metrics
    ]
    jax.tree.map(np.testing.assert_array_equal, resumed.policy.weights, whole.policy.weights)
