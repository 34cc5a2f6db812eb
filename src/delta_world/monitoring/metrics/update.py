"""The step's number, and what the engine reports of its update."""

from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("step", "step", "The last step done."),
    Signal("loss", "loss", "The loss, as a mean over the step's updates."),
    Signal("policy_loss", "policy_loss", "GRPO's term of the loss."),
    Signal("predict_loss", "predict_loss", "The supervised term of the loss: ECHO's, and the guide's."),
    Signal("kl_loss", "kl_loss", "The KL penalty's term of the loss."),
    Signal("grad_norm", "grad_norm", "The gradient's norm before clipping."),
    Signal("learning_rate", "learning_rate", "The step's learning rate."),
    Signal("not_finite", "not_finite_figures", "How many of the step's figures were infinite or not a number."),
]
