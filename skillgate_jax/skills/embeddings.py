"""Nearness by meaning, through sentence-transformers. It is the extra `skillgate[retrieval]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from skillgate_jax.errors import UserError
from skillgate_jax.hub import find_model
from skillgate_jax.skills.ranking import Ranker, Reranker
from skillgate_jax.skills.retrieval import listing
from skillgate_jax.skills.skill import Library

_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def load_ranker(
    library: Library, embedder: str | None = None, reranker: str | None = None, depth: int = 50
) -> Ranker:
    """A ranker with these models, each a Hub name or a folder. Without either it is BM25."""
    index = EmbeddingIndex(library, embedder) if embedder and library else None
    return Ranker(library, index, load_reranker(reranker) if reranker else None, depth)


class EmbeddingIndex:
    """The cosine between a text's embedding and that of each skill's listing."""

    def __init__(self, library: Library, model: str):
        self.names = sorted(library)
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._model = _load("SentenceTransformer", model)
        listings = [listing(name, library[name]) for name in self.names]
        self._vectors = self._model.encode_document(listings, normalize_embeddings=True)

    def near_text(self, text: str) -> Float[np.ndarray, " skills"]:
        # One at a time, since padding in a batch would let the other tasks move the last digits.
        return self._vectors @ self._model.encode_query(text, normalize_embeddings=True)


def load_reranker(model: str) -> Reranker:
    """A cross-encoder, which reads the text and each listing together."""
    encoder = _load("CrossEncoder", model)

    def scores(text: str, listings: Sequence[str]) -> Float[np.ndarray, " listings"]:
        return encoder.predict([(text, each) for each in listings])

    return scores


def _load(kind: str, model: str) -> Any:
    try:
        import sentence_transformers
    except ImportError:
        raise UserError(
            "--embedder and --reranker need an extra: pip install 'skillgate[retrieval]'."
        ) from None
    folder = find_model(model, _MODEL_FILES)
    try:
        for pickled in folder.rglob("pytorch_model.bin"):
            if not pickled.with_name("model.safetensors").exists():
                raise ValueError(f"{pickled} is a pickle, and only safetensors are loaded")
        options = {"trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
        return getattr(sentence_transformers, kind)(str(folder), **options)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{model} cannot be loaded ({str(error).splitlines()[0]}). Give a "
            "sentence-transformers model's name or folder."
        ) from error
