"""The table and the chart of a run."""

import statistics
from pathlib import Path

from measure import Result

TITLES = {
    "conv": "Convolutions",
    "unseen": "Convolutions of other networks",
    "constant": "Batch 1, weights packed ahead",
    "fused": "Fused graphs",
    "matmul": "Matrix products",
    "norm": "Norms",
    "attention": "Attention",
    "bf16": "bfloat16",
}


def by_group(results: list[Result]) -> dict[str, list[Result]]:
    groups = {title: [it for it in results if it.group == group] for group, title in TITLES.items()}
    return {title: members for title, members in groups.items() if members}


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def table(results: list[Result]) -> str:
    lines = ["| Group | Graphs | Ratio | Worst | Best |", "|---|---|---|---|---|"]
    for title, members in by_group(results).items():
        ranked = sorted(members, key=lambda result: result.ratio)
        ends = [f"{it.ratio:.2f} `{it.name.split('.')[1]}`" for it in (ranked[0], ranked[-1])]
        lines.append(f"| {title} | {len(members)} | **{mean_ratio(members):.2f}** | {ends[0]} | {ends[1]} |")
    losses = ", ".join(f"`{it.name}` {it.ratio:.2f} ({it.rival})" for it in results if it.ratio < 1)
    return "\n".join(lines) + f"\n\nSlower than a rival: {losses or 'none'}.\n"


def scaling(speedups: dict[str, dict[int, float]]) -> str:
    counts = list(next(iter(speedups.values())))
    lines = [f"| Threads | {' | '.join(map(str, counts))} |", "|---" * (1 + len(counts)) + "|"]
    for group, title in TITLES.items():
        if members := [each for name, each in speedups.items() if name.startswith(f"{group}.")]:
            means = (statistics.geometric_mean(each[count] for each in members) for count in counts)
            lines.append(f"| {title} | {' | '.join(f'{mean:.1f}' for mean in means)} |")
    return "\n".join(lines)


def chart(results: list[Result], path: Path) -> None:
    from matplotlib import pyplot

    groups = by_group(results)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ferrodnn"})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.4 * len(groups)), layout="constrained")
    axes.axvline(1, color="black", linewidth=1)
    for row, members in enumerate(groups.values()):
        ratios = [result.ratio for result in members]
        colors = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [row] * len(ratios), color=colors, alpha=0.5, linewidths=0)
        axes.scatter([mean_ratio(members)], [row], color="black", marker="|", s=300)
    ticks = [0.5, 0.7, 1, 1.5, 2, 3, 5, 10]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the fastest rival: a dot for each graph, a bar at the mean")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
