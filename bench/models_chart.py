"""Draws the ratios of runs of `models.py --json`, with a panel for each machine."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path, help="the file to write")
    parser.add_argument("--run", nargs=2, action="append", required=True, metavar=("TITLE", "JSON"))
    options = parser.parse_args()

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ferrodnn"})
    figure, (panels,) = pyplot.subplots(
        ncols=len(options.run), sharex=True, sharey=True, squeeze=False, figsize=(9, 4), layout="constrained"
    )
    for axes, (title, path) in zip(panels, options.run):
        ratios = {it["name"]: it["ratio"] for it in json.loads(Path(path).read_text()) if not it["failed"]}
        colors = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colors)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
        axes.axvline(1, color="black", linewidth=1)
        axes.use_sticky_edges = False
        axes.margins(x=0.2)
        axes.set_title(title)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Speed over the fastest rival")
    figure.savefig(options.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
