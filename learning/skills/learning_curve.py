"""The plot of a skill's learning curve."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def plot_learning_curve(summary: dict[str, Any], successes: list[bool], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, window = figure.subplots(), max(10, len(successes) // 15)
    trial_counts = range(window, len(successes) + 1)
    axes.plot(
        trial_counts,
        [100 * np.mean(successes[count - window : count]) for count in trial_counts],
        label=f"while exploring, over the last {window} trials",
    )
    test_rates = [100 * summary["imitation_success_rate"], 100 * summary["success_rate"]]
    axes.plot([0, len(successes)], test_rates, "o", label="tested without exploration")
    axes.set(title="{skill}, by {method}".format(**summary), xlabel="trials", ylabel="success [%]", ylim=(-3, 103))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
