"""Results as Markdown tables and as a chart."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Race, Result
from benchmarks.races import BATCHED, DIRECT, IDIOM, TABLES, WRITE

Results = Sequence[tuple[Race, dict[str, Result]]]


def duration(seconds: float) -> str:
    unit, scale = ("ns", 1e9) if seconds < 1e-6 else ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f} x" if ratio >= 100 else f"{ratio:.3g} x"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def time_rows(results: Results) -> list[list[str]]:
    return [
        [
            "" if i else race.title,
            name,
            duration(result.seconds),
            f"{result.spread:.0%}",
            f"{result.count:,}",
            f"{result.file_bytes:,.0f}",
        ]
        for race, measured in results
        for i, (name, result) in enumerate(measured.items())
    ]


def target_rows(results: Results) -> list[list[str]]:
    rows = []
    for race, measured in results:
        for i, target in enumerate(race.targets):
            ours, peer = measured[target.ours], measured[target.peer]
            if target.measure == "size":
                ratio = ours.file_bytes / peer.file_bytes
                shown, goal, met = f"{ratio:.3f} x the size", f"at most {target.ratio}", ratio <= target.ratio
            else:
                ratio = peer.seconds / ours.seconds
                shown, goal, met = times(ratio), times(round(target.ratio, 2)), ratio >= target.ratio
            rows.append(["" if i else race.title, target.ours, target.peer, shown, goal, verdict(met)])
    return rows


def chart(results: Results, path: Path) -> None:
    """The time for a row, wherever all the peers ran."""
    names = ["Appender", BATCHED, DIRECT, WRITE, TABLES, IDIOM]
    shown = [(race, measured) for race, measured in results if measured.keys() >= set(names)]
    if not shown:
        return
    lines = -(-len(shown) // 2)
    figure = Figure(figsize=(10, 0.4 + 1.9 * lines), layout="constrained")
    figure.suptitle("Time for one row, open to close (log scale; shorter is better)")
    for i, (race, measured) in enumerate(shown, 1):
        axes, seconds = figure.add_subplot(lines, 2, i), [measured[name].seconds for name in names]
        bars = axes.barh(["h5fast Appender", *names[1:]], seconds, color=["#d9480f"] + ["#868e96"] * 5, log=True)
        axes.bar_label(bars, [duration(each) for each in seconds], padding=3)
        axes.set(title=race.title, xlim=(1e-8, 5e-2), xticks=[], ylim=(5.6, -0.6))
        axes.minorticks_off()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)
