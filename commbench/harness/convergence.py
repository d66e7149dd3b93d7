"""Whether a training run has been shown to converge. Loads no torch."""

from typing import Literal

from commbench.core.metrics import Metric
from commbench.core.provenance import Training

# In a shorter run, or a fit on fewer samples, both halves can be equally far from any optimum.
_MIN_STEPS = 1_000
_MIN_SAMPLES = 1_000


def assess_convergence(training: Training, metric: Metric) -> Literal["yes", "no", "not shown"]:
    """Compare the validation score of a run with that of the same run on half the budget.

    Returns:
        "no" if the two scores differ in either direction. "not shown" if there was no half run, or if they agree only
        because the run was very short or did not improve on its initial weights. Otherwise "yes".
    """
    score = training.validation
    if score is None or training.half_run_validation is None:
        return "not shown"
    if not metric.is_within_convergence_tolerance(score, training.half_run_validation):
        return "no"
    if training.has_gradient_steps and training.steps < _MIN_STEPS:
        return "not shown"
    if training.samples < _MIN_SAMPLES:
        return "not shown"
    initial_score = training.initial_validation
    if initial_score is not None:
        is_better = metric.sign * (score - initial_score) > 0
        if not is_better or metric.is_within_convergence_tolerance(score, initial_score):
            return "not shown"
    return "yes"
