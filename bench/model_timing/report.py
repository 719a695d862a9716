"""The lines and the tables of a run."""

import statistics

from .measure import Result

GROUPS = {"infer": "Inference", "decode": "Decoding", "train": "Training"}
CONTENDERS = {
    "ferrodnn": "ferrodnn",
    "eager": "Eager",
    "inductor": "Inductor",
    "frozen_inductor": "Inductor, frozen",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


def by_group(results: list[Result]) -> dict[str, list[Result]]:
    """The models that were timed, the lowest ratio first."""
    timed = sorted((it for it in results if not it.failed), key=lambda it: it.ratio)
    groups = {title: [it for it in timed if it.name.startswith(f"{group}.")] for group, title in GROUPS.items()}
    return {title: members for title, members in groups.items() if members}


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def line(result: Result) -> str:
    if result.failed:
        return f"{result.name:28} failed: {result.failed}"
    times = "  ".join(f"{who} {time * 1e3:.2f}" for who, time in result.seconds.items())
    first = "  ".join(f"{who} {time:.0f}" for who, time in result.first_call.items() if who in ("ferrodnn", "inductor"))
    absent = "".join(f"\n  {who} failed: {cause}" for who, cause in result.absent.items())
    figures = f"ms: {times}; {result.subgraphs} subgraphs; first call, s: {first}"
    return f"{result.name:28} ratio {result.ratio:.2f}  {figures}{absent}"


def tables(results: list[Result]) -> str:
    """Markdown: each model's milliseconds, and then each group's geometric mean."""
    present = [who for who in CONTENDERS if any(who in result.seconds for result in results)]
    models = [["Model", "Ratio", *(f"{CONTENDERS[who]}, ms" for who in present)]]
    for result in results:
        times = (f"{result.seconds[who] * 1e3:.2f}" if who in result.seconds else "" for who in present)
        models.append([f"`{result.name}`", "failed" if result.failed else f"{result.ratio:.2f}", *times])
    groups = [["Group", "Models", "Ratio", "Worst", "Best"]]
    for title, members in by_group(results).items():
        ends = (f"{it.ratio:.2f} `{it.name.split('.')[1]}`" for it in (members[0], members[-1]))
        groups.append([title, str(len(members)), f"**{mean_ratio(members):.2f}**", *ends])
    return f"{table(models)}\n\n{table(groups)}"


def table(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])
