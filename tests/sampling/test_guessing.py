import numpy as np
import pytest

from skillgate_jax.sampling import decoding, guessing, pool, sampler
from skillgate_jax.sampling.guessing import WIDTH, Guesser
from skillgate_jax.sampling.pool import Pool
from tests.models.families import adapted
from tests.sampling.plans import PROMPTS, SEEDS, assert_scored_as_in_one_pass, play

# Results that fit a pass, fill one exactly, span several, and are fed apart. One row straggles.
PLANS = [
    [([], 5, 0), (list(range(3, 90)), 30, 0), ([7], 3, 0)],
    [([], 1, 0), ([9] * (WIDTH - 1), 9, 0), ([9] * WIDTH, 120, 0)],
    [([], 9, 0), (list(range(20)), 17, 0)],
    [([], 40, 0)],
]


@pytest.fixture(autouse=True)
def as_on_a_cpu(monkeypatch):
    for module in (pool, sampler):
        monkeypatch.setattr(module, "on_cpu", lambda: True)


@pytest.fixture
def checked(monkeypatch):
    """How many tokens each row gained from each pass that checked guesses."""
    counts, check = [], decoding.check_guesses

    def counting(*arguments):
        own, burst = check(*arguments)
        counts.extend(np.asarray(burst.counts).tolist())
        return own, burst

    monkeypatch.setattr(decoding, "check_guesses", counting)
    return counts


def played(policy, monkeypatch, guesses, **rules):
    monkeypatch.setattr(Pool, "repays_guessing", lambda *_: guesses())
    return play(policy, PLANS, **rules)


def guess_from(rollouts, monkeypatch):
    """Has guessers know these rollouts, but for every eleventh token."""
    texts = []
    for row, turns in enumerate(rollouts):
        texts.append(PROMPTS[row // 2][-1:])
        for (observed, _, _), turn in zip(PLANS[row], turns, strict=True):
            texts[-1] += observed + turn.tokens

    def completed(_, tokens, seen):
        text = next(text for text in texts if text[: len(tokens)] == tokens) + [0] * WIDTH
        flawed = [3 if at % 11 == 0 and at >= len(tokens) else x for at, x in enumerate(text)]
        return flawed[seen : seen + WIDTH]

    monkeypatch.setattr(Guesser, "completed", completed)


def said(rollouts):
    return [[(turn.tokens, turn.end) for turn in turns] for turns in rollouts]


@pytest.mark.parametrize("share", [1, 0.6])
def test_guesses_change_no_token_and_no_score(lora_policy, monkeypatch, checked, share):
    plain = played(lora_policy, monkeypatch, lambda: False)
    guess_from(plain, monkeypatch)
    rng = np.random.default_rng(0)
    guessed = played(lora_policy, monkeypatch, lambda: rng.random() < share)
    assert said(guessed) == said(plain)
    assert {0, 1, WIDTH} < set(checked)
    for row, turns in enumerate(guessed):
        assert_scored_as_in_one_pass(lora_policy, PROMPTS[row // 2], PLANS[row], turns)


def test_a_stop_token_ends_the_turn_among_right_guesses(lora_policy, monkeypatch, checked):
    free = played(lora_policy, monkeypatch, lambda: False)
    guess_from(free, monkeypatch)
    tokens = free[3][0].tokens[:4]
    monkeypatch.setattr(Pool, "repays_guessing", lambda *_: True)
    [turn] = play(lora_policy, [[([], 1, 0)]] * 3 + PLANS[3:], stop_ids=tokens[-1:])[3]
    assert (turn.tokens, turn.end) == (tokens, "stopped")
    assert max(checked) > 1


def test_guessing_begins_by_itself_once_rollouts_repeat(lora_policy, monkeypatch, checked):
    plans = [[([], 120, 0)]] * 8
    play(lora_policy, plans, PROMPTS * 2, np.arange(16).reshape(8, 2), slots=1)
    assert not checked
    rollouts = said(play(lora_policy, plans, PROMPTS[:1] * 4, np.tile(SEEDS[:2], (4, 1)), slots=1))
    assert WIDTH in checked
    assert rollouts == rollouts[:2] * 4


@pytest.mark.parametrize(("family", "penalty"), [("qwen3_5", 0.0), ("qwen3", 1.5)])
def test_nothing_is_guessed_where_a_wrong_guess_would_stay(
    family, penalty, tmp_path, monkeypatch, checked
):
    monkeypatch.setattr(Pool, "repays_guessing", lambda *_: True)
    play(adapted(tmp_path, family), [[([], 5, 0)]] * 4, presence_penalty=penalty)
    assert not checked


def test_the_longest_match_decides_and_real_tokens_come_first():
    guesser = Guesser()
    guesser.read([1, 2, 3, *range(10, 20)])
    guesser.read([7, 3, *range(30, 40)])
    assert guesser.completed([9, 1, 2, 3], seen=2) == [2, 3, *range(10, 16)]
    assert guesser.completed([9, 9, 9, 3], seen=3) == [3, *range(30, 37)]
    assert guesser.completed(list(range(50)), seen=20) == list(range(20, 28))


def test_rows_in_step_do_not_vouch_for_each_other():
    guesser, rows = Guesser(), [([1], list(range(2, 66)))] * 8
    guesser.learn(rows)
    assert (guesser.accuracy, guesser.expected_tokens()) == (0, 1)
    guesser.learn(rows)
    assert (guesser.accuracy, guesser.expected_tokens()) == (1, WIDTH)


def test_old_text_is_forgotten_at_the_limit(monkeypatch):
    monkeypatch.setattr(guessing, "_MOST_REMEMBERED", 100)
    guesser = Guesser()
    guesser.read(range(1, 1000))
    assert guesser.completed([997], seen=0)[:3] == [997, 998, 999]
    assert guesser.completed([5], seen=0)[:2] == [5, 0]
