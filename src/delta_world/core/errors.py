"""The ways in which a command ends early."""


class UserError(Exception):
    """The user's input cannot be used. The message names the cause and is shown as it is."""


class InfrastructureError(Exception):
    """Something of ours broke. An episode that meets this is run again or left out, and never scored."""


class GuardStop(Exception):
    """The guard ended a run that was going wrong. The run can be resumed, and should not be without a look."""

    EXIT_CODE = 3


class EngineLost(InfrastructureError):
    """An engine's workers died or hung. No episode can be run again, so the run ends."""
