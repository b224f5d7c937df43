"""The pytrees that go into and come out of credit assignment."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from skillgate_kernels.display import credit_html


class Reads(NamedTuple):
    """Each trajectory's read actions, in order. Spans are half-open token ranges.

    Attributes:
        valid: Which slots hold an action. The other fields are ignored where it is false.
        is_oracle: Whether the action names a right skill.
        call_span: The whole tool call, tags included. Two paths in one call share it.
        name_span: The skill's name, inside the call.
    """

    valid: Bool[Array, "B A"]
    is_oracle: Bool[Array, "B A"]
    call_span: Int[Array, "B A 2"]
    name_span: Int[Array, "B A 2"]


class Credit(NamedTuple):
    """What each token is trained on, and how much.

    Rows and token columns may be sliced or gathered into micro-batches. As long as each keeps
    `token_count`, their losses add up to that of the whole batch.

    Attributes:
        task_advantage: The group-normalised outcome.
        task_weight: Non-zero on the tokens that do the work.
        selector_weight: Non-zero on the names of credited reads.
        selector_advantage: A read's advantage, on the tokens of its name.
        assistant_mask: The sampled tokens.
        token_count: N, the number of sampled tokens in the whole batch.
    """

    task_advantage: Float[Array, "B"]
    task_weight: Float[Array, "B T"]
    selector_weight: Float[Array, "B T"]
    selector_advantage: Float[Array, "B T"]
    assistant_mask: Bool[Array, "B T"]
    token_count: Float[Array, ""]

    def _repr_html_(self) -> str:
        """In a notebook: a strip for each trajectory, coloured by channel and advantage."""
        return credit_html(*(field.tolist() for field in self[:5]))
