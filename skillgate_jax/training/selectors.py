"""Choosing skills outside the policy, for the systems that need no training."""

import asyncio
import json
from collections.abc import Sequence

import numpy as np

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.rollout import run_to_end
from skillgate_jax.agent.trajectory import Message
from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.models.policy import Policy, load_policy
from skillgate_jax.sampling.scoring import continuation_log_probs
from skillgate_jax.settings import EvalConfig
from skillgate_jax.skills.embeddings import load_reranker
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.retrieval import listing
from skillgate_jax.skills.shortening import shorten
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import offers
lazy from skillgate_jax.endpoints.client import Endpoint

Picks = list[list[str]]  # For each problem, the skills that its agent is shown.
_OFFERS = {
    "read_one": offers.read_one_offer,
    "preload": offers.preloading_offer,
    **dict.fromkeys(("router", "reranker", "bm25", "oracle_only"), offers.picked_offer),
}
_ROUTER_CHARS, _ROUTER_TOKENS, _ROUTER_TRIES = 12_000, 256, 3
_ROUTER_PROMPT = """\
Choose the one skill that fits the task best.

Task:
{task}

Skills:
{skills}

Reply with JSON alone: {{"skill_name": "..."}}"""


def pick_skills(policy: Policy | None, problems: Sequence[Problem], config: EvalConfig) -> Picks:
    """What `config.system` leaves of each slate, the best first."""
    match config.system:
        case "no_skills":
            return [[] for _ in problems]
        case "oracle_only":
            return [list(problem.slate.oracles[:1]) for problem in problems]
        case "bm25" | "preload":
            ranker = Ranker(problems[0].library)
            count = config.preload_skills if config.system == "preload" else 1
            return [ranker.rank(p.task.instruction, p.slate.names, count) for p in problems]
        case "reranker":
            return _reranked(problems, config.reranker or "")
        case "router" if policy is None:
            return run_to_end(_routed_remotely(problems, config))
        case "router" if policy is not None:
            if config.router_model:
                policy = load_policy(config.router_model, config.dtype, mesh=config.mesh)
            return [[_routed_locally(policy, problem, config)] for problem in problems]
    return [list(problem.slate.names) for problem in problems]


def make_offers(
    policy: Policy | None, problems: Sequence[Problem], picks: Picks, config: EvalConfig
) -> list[offers.Offer]:
    native = Chat(policy, config).template.has_tools if policy else config.tool_calls == "native"
    offer = _OFFERS.get(config.system, offers.plain_offer)
    shown = (offers.narrowed(*pair) for pair in zip(problems, picks, strict=True))
    return [offer(problem, config, native) for problem in shown]


def describe_picks(problems: Sequence[Problem], picks: Picks) -> dict[str, float | None]:
    """How often the first pick is an oracle, and how many tasks got none."""
    pairs = zip(problems, picks, strict=True)
    right = [bool({*names[:1]} & {*p.slate.oracles}) for p, names in pairs if p.slate.oracles]
    return {"top1": sum(right) / len(right) if right else None, "no_pick": picks.count([])}


def _reranked(problems: Sequence[Problem], model: str) -> Picks:
    score, picks = load_reranker(model), []
    for problem in problems:
        names = problem.slate.names
        scores = score(problem.task.instruction, [listing(n, problem.library[n]) for n in names])
        picks.append([names[int(np.argmax(scores))]])
    return picks


def _question(problem: Problem, config: EvalConfig) -> list[Message]:
    skills = "\n".join(
        f"{number}. {name}: {shorten(problem.library[name].description, config.description_chars)}"
        for number, name in enumerate(problem.slate.names, 1)
    )
    text = _ROUTER_PROMPT.format(task=problem.task.instruction[:_ROUTER_CHARS], skills=skills)
    return [{"role": "user", "content": defuse(text)}]


def _routed_locally(router: Policy, problem: Problem, config: EvalConfig) -> str:
    """The likeliest of the replies that name a listed skill."""
    chat, names = Chat(router, config), problem.slate.names
    prompt = chat.prompt(_question(problem, config))
    texts = (json.dumps({"skill_name": name}, ensure_ascii=False) for name in names)
    replies = [chat.encode(chat.with_thought(text)) for text in texts]
    if len(prompt) + max(map(len, replies)) > router.model.config.context_length:
        raise UserError(
            f"The router's prompt for task {problem.task.task_id!r} has {len(prompt):,} tokens, "
            "too many for its model. Lower --slate_size or --description_chars."
        )
    return names[int(continuation_log_probs(router.model, prompt, replies).argmax())]


async def _routed_remotely(problems: Sequence[Problem], config: EvalConfig) -> Picks:
    slots = asyncio.Semaphore(config.concurrency)

    async def route(endpoint: Endpoint, problem: Problem) -> list[str]:
        for _ in range(_ROUTER_TRIES):
            async with slots:
                reply = await endpoint.complete(
                    _question(problem, config),
                    temperature=0.0,
                    max_completion_tokens=_ROUTER_TOKENS,
                    response_format=_one_of(problem.slate.names),
                )
            if (name := _name_in(reply.text)) in problem.slate.names:
                return [str(name)]
        return []

    async with Endpoint(config.replace(model=config.router_model or config.model)) as endpoint:
        try:
            return await asyncio.gather(*(route(endpoint, problem) for problem in problems))
        except InfrastructureError as error:
            raise UserError(f"The router gave no answer, so nothing was run. {error}") from None


def _one_of(names: Sequence[str]) -> dict[str, object]:
    schema = {
        "type": "object",
        "properties": {"skill_name": {"type": "string", "enum": list(names)}},
        "required": ["skill_name"],
        "additionalProperties": False,
    }
    named = {"name": "choice", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": named}


def _name_in(reply: str) -> object:
    try:
        return json.loads(reply[reply.rindex("{") : reply.rindex("}") + 1]).get("skill_name")
    except ValueError:
        return None
