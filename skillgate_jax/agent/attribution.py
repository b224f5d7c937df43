"""From an executed call to its read actions: for our episodes and for imported logs alike."""

from skillgate_jax.agent.calls import ToolCall
from skillgate_jax.agent.conversation import Turn
from skillgate_jax.agent.reads import ReadContext, exposed_skills, follow_call
from skillgate_jax.agent.trajectory import ReadAction
from skillgate_jax.skills.slate import Slate


def attribute(
    call: ToolCall, succeeded: bool, context: ReadContext, slate: Slate, turn: Turn, index: int
) -> tuple[list[ReadAction], ReadContext]:
    """The reads of a call in turn number `index`, and the context after it."""
    reads, after = follow_call(call, context)
    if not succeeded and any(read.needs_success for read in reads):
        return [], context
    actions = [
        ReadAction(
            skill=read.skill,
            category=slate.category(read.skill),
            exposed=tuple(exposed_skills(read, slate.names)),
            turn=index,
            call_chars=read.call_span,
            name_chars=read.name_span,
            call_span=turn.token_span(read.call_span),
            name_span=turn.token_span(read.name_span),
        )
        for read in reads
    ]
    return actions, after
