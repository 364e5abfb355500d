"""Results as Markdown tables and as a chart."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Race, Result, Setting, run
from benchmarks.races import BATCHED, DIRECT, IDIOM, TABLES, WRITE

Results = Sequence[tuple[Race, dict[str, Result]]]


def duration(seconds: float) -> str:
    unit, scale = ("ns", 1e9) if seconds < 1e-6 else ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f} x" if ratio >= 100 else f"{ratio:.3g} x"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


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


def ratio_rows(results: Results) -> list[list[str]]:
    rows = []
    for race, measured in results:
        for i, comparison in enumerate(race.comparisons):
            ours, peer = measured[comparison.ours], measured[comparison.peer]
            if comparison.measure == "size":
                ratio = f"{ours.file_bytes / peer.file_bytes:.3f} x the size"
            else:
                ratio = times(peer.seconds / ours.seconds)
            rows.append(["" if i else race.title, comparison.ours, comparison.peer, ratio])
    return rows


def race_section(races: Callable[[Setting], Iterable[Race]]) -> Callable[[Setting], str]:
    """A section that runs `races`, and reports their ratios and their times."""

    def section(setting: Setting) -> str:
        chosen = (race for race in races(setting) if setting.only in race.title)
        results = [(race, run(race, setting.folder, setting.rounds)) for race in chosen]
        setting.results += results
        ratios = table(["work", "h5fast", "against", "speed"], ratio_rows(results))
        head = ["work", "writer", "per row", "spread", "rows", "bytes per row"]
        return f"{ratios}\n{table(head, time_rows(results))}"

    return section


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
