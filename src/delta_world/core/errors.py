"""The two kinds of failure that are not the policy's."""


class Refusal(Exception):
    """The user asked for something that cannot be done. The message names the cause and is shown as it is."""


class InfrastructureError(Exception):
    """Something of ours broke. An episode that meets this is run again or left out, and never scored."""
