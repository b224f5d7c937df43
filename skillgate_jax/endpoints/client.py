"""Chat completions from an OpenAI-compatible server, through the official client."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import openai

from skillgate_jax.endpoints import NoReplyError
from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.settings.endpoint import EndpointConfig
from skillgate_jax.text import visible


class NativeCall(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may be invalid.


class Reply(NamedTuple):
    """One assistant's turn. Token counts are None if the server gives none."""

    text: str
    calls: list[NativeCall]
    cut_off: bool
    input_tokens: int | None
    output_tokens: int | None


class Endpoint:
    """One served model. Use it in `async with`.

    The client retries connection errors, time-outs, 429s and server errors with back-off. Empty
    replies are retried here.
    """

    def __init__(self, config: EndpointConfig):
        self._config = config
        self._key = os.environ.get(config.api_key_variable, "").strip()
        self._client = openai.AsyncOpenAI(
            base_url=config.endpoint,
            api_key=self._key or "none",  # The client insists on one; local servers ignore it.
            timeout=config.request_seconds,
            max_retries=config.retries,
        )

    async def __aenter__(self) -> Endpoint:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def complete(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Reply:
        """Asks for the next turn.

        Raises:
            UserError: The server refuses the key or does not know the model, so all would fail.
            InfrastructureError: Every try of this request failed.
        """
        for _ in range(self._config.retries + 1):
            completion = await self._request(messages, options)
            # The client does not validate, so any part may be absent or of another type.
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                if reply := self._reply(completion):
                    return reply
        raise NoReplyError("The endpoint's replies were empty.")

    async def _request(self, messages: Any, options: Mapping[str, Any]) -> Any:
        try:
            create = self._client.chat.completions.create
            return await create(model=self._config.model, messages=messages, **options)
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            fix = f"Put a valid key in ${self._config.api_key_variable}."
            raise UserError(f"The endpoint refused access ({self._cause(error)}). {fix}") from None
        except openai.NotFoundError as error:
            fix = "Check --model, and that --endpoint ends with /v1."
            raise UserError(f"The endpoint found nothing ({self._cause(error)}). {fix}") from None
        except openai.BadRequestError as error:
            # The error's own text leaves out a body that is not in OpenAI's form.
            cause = self._cause(f"{error.status_code} {error.response.text}")
            raise NoReplyError(f"The endpoint failed: {cause}") from None
        except openai.APIConnectionError as error:
            cause = f"{self._config.endpoint} gave no answer: {self._cause(error)}"
            raise InfrastructureError(f"The endpoint {cause} Check that it is up.") from None
        except (openai.OpenAIError, ValueError) as error:  # The latter for a body that is not JSON.
            raise InfrastructureError(f"The endpoint failed: {self._cause(error)}") from None

    def _reply(self, completion: Any) -> Reply | None:
        choice = completion.choices[0]
        message = choice.message
        calls = [
            NativeCall(call.id or f"call_{index}", call.function.name, call.function.arguments)
            for index, call in enumerate(message.tool_calls or [])
        ]
        text, cut_off = self._redacted(message.content or ""), choice.finish_reason == "length"
        if not isinstance(text, str) or not (text or calls or cut_off):
            return None
        usage = completion.usage
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return Reply(text, calls, cut_off, *counts)

    def _cause(self, error: Exception | str) -> str:
        return visible(" ".join(self._redacted(str(error)).split())[:300])

    def _redacted(self, text: str) -> str:
        """Servers echo keys in their errors. A short key is a placeholder, and may be any word."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
