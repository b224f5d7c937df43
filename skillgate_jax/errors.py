"""The errors that callers are meant to tell apart."""


class UserError(ValueError):
    """A mistake in a file or setting. The message names the cause and the fix."""


class InfrastructureError(RuntimeError):
    """A workspace or verifier broke, which says nothing about the policy."""
