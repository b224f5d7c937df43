"""Guessing what a rollout says next. An agent's calls mostly repeat text that has gone before."""

from collections.abc import Iterable, Sequence

WIDTH = 8  # The tokens of a row in a pass that checks guesses.
_CONTEXTS = (16, 6, 3, 1)  # How many tokens before a guess are matched, the most telling first.
_MOST_REMEMBERED = 1_000_000  # About 70 MB.
_SCORED = 512  # Roughly how many of the latest tokens the accuracy is taken over.


class Guesser:
    """Guesses the token that last followed the same ones, in any prompt or rollout.

    Attributes:
        accuracy: The share of recently sampled tokens that it would have guessed.
    """

    def __init__(self) -> None:
        self.accuracy = 0.0
        self._followers: dict[int, int] = {}

    def read(self, tokens: Sequence[int], start: int = 0) -> None:
        """Remembers the tokens from `start` on."""
        for at in range(start, len(tokens)):
            if len(self._followers) >= _MOST_REMEMBERED:
                self._followers.clear()
            self._followers.update(dict.fromkeys(_contexts(tokens, at), tokens[at]))

    def learn(self, bursts: Iterable[tuple[Sequence[int], Sequence[int]]]) -> None:
        """Scores itself on each row's past and what it then sampled, and remembers that."""
        texts = [([*past[-_CONTEXTS[0] :], *new], len(new)) for past, new in bursts]
        # All are scored first, because rows that say the same at once cannot help each other.
        hits = [
            self._guess(text, at) == text[at]
            for text, count in texts
            for at in range(len(text) - count, len(text))
        ]
        self.accuracy += (sum(hits) - len(hits) * self.accuracy) / max(_SCORED, len(hits))
        for text, count in texts:
            self.read(text, len(text) - count)

    def completed(self, tokens: Sequence[int], seen: int) -> list[int]:
        """`WIDTH` tokens: those after the first `seen`, and then guesses."""
        text = list(tokens[max(0, seen - _CONTEXTS[0]) : seen + WIDTH])
        for _ in range(seen + WIDTH - len(tokens)):
            text.append(self._guess(text, len(text)))
        return text[-WIDTH:]

    def expected_tokens(self) -> float:
        """How many a row would gain from a pass: one, and another for each right guess in a row."""
        return sum(self.accuracy**right for right in range(WIDTH))

    def _guess(self, tokens: Sequence[int], at: int) -> int:
        return next((self._followers[c] for c in _contexts(tokens, at) if c in self._followers), 0)


def _contexts(tokens: Sequence[int], at: int) -> list[int]:
    return [hash(tuple(tokens[max(0, at - size) : at])) for size in _CONTEXTS]
