"""Learning curves, from the entries of `metrics.jsonl`."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

Metrics = Sequence[Mapping[str, float]]


def learning_curves(runs: Mapping[str, Metrics]) -> Figure:
    """Each run's loss and validation accuracy. Several runs get a legend of their names."""
    figure = Figure((9, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("loss", "val_accuracy"), strict=True):
        for metrics in runs.values():
            entries = [entry for entry in metrics if name in entry]
            axes.plot([e["step"] for e in entries], [e[name] for e in entries], marker=".")
        axes.set(xlabel="step", ylabel=name)
        axes.locator_params("x", nbins=5)
    if len(runs) > 1:
        for text in figure.legend(axes.lines, runs, loc="outside right upper").get_texts():
            text.set_parse_math(False)
    return figure
