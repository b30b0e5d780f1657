"""Plots the learning curves, and the ME-VRPG paper's Fig. 5."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

try:
    import matplotlib
    from matplotlib.figure import Figure
except ImportError:
    raise SystemExit("the plots require matplotlib; run pip install matplotlib") from None

matplotlib.rcParams["text.parse_math"] = False  # a token that contains "$" is not a formula

# Sizes are in inches.
CURVE_PANEL_WIDTH = 4.2
CURVE_PANEL_HEIGHT = 3.6
ATTENTION_PANEL_WIDTH = 11
ATTENTION_PANEL_HEIGHT = 2.5
DOTS_PER_INCH = 80
LOWER_LOSS_MARGIN = 0.03
UPPER_LOSS_MARGIN = 0.1
MAX_TITLE_LENGTH = 120

LearningCurve = Sequence[Sequence[float]]
"""Pairs of a step and its validation loss."""


def plot_learning_curves(curves_by_panel: Mapping[str, Mapping[str, LearningCurve]], output_path: Path) -> None:
    """Writes the image `output_path` from `curves_by_panel`, which maps each panel's title to its models' curves."""
    figure = Figure((CURVE_PANEL_WIDTH * len(curves_by_panel), CURVE_PANEL_HEIGHT), layout="constrained")
    panels = figure.subplots(1, len(curves_by_panel), sharey=True, squeeze=False)[0]
    loss_series = []
    for panel, (title, curves) in zip(panels, curves_by_panel.items(), strict=True):
        for model, curve in curves.items():
            steps, losses = zip(*curve, strict=True)
            panel.plot(steps, losses, marker=".", label=model)
            loss_series.append(losses)
        panel.set(title=title, xlabel="step")
        panel.legend(fontsize="small")

    min_loss = min(min(losses) for losses in loss_series)
    # Only the end points set the upper limit, because the loss may spike when KL annealing starts.
    max_loss = max(max(losses[0], losses[-1]) for losses in loss_series)
    loss_limits = (min_loss - LOWER_LOSS_MARGIN, max_loss + UPPER_LOSS_MARGIN)
    panels[0].set(ylabel="validation loss a token (ELBO)", ylim=loss_limits)
    _save_figure(figure, output_path)


def plot_attention(context_tokens: Sequence[str], steps: Sequence[Mapping[str, Any]], output_path: Path) -> None:
    """Writes the image `output_path`, with the attention over `context_tokens` at each of the case study's `steps`."""
    figure = Figure((ATTENTION_PANEL_WIDTH, ATTENTION_PANEL_HEIGHT * len(steps)), layout="constrained")
    panels = figure.subplots(len(steps), squeeze=False)[:, 0]
    for panel, step in zip(panels, steps, strict=True):
        panel.bar(range(len(context_tokens)), step["weights"], tick_label=context_tokens)
        panel.tick_params("x", labelrotation=90, labelsize="small")
        reply_text = textwrap.shorten(step["reply"], MAX_TITLE_LENGTH)
        title = f"“{step['word']}”, {step['copied']:.0%} from copying, in\n“{reply_text}”"
        panel.set(title=title, ylabel="attention", ylim=(0, 1))
    _save_figure(figure, output_path)


def _save_figure(figure: Figure, output_path: Path) -> None:
    # The metadata omits matplotlib's version, so that an upgrade alone does not change a committed image.
    figure.savefig(output_path, dpi=DOTS_PER_INCH, metadata={"Software": None})
