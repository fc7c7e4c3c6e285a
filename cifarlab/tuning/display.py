"""A study's results as HTML: the leaderboard, curves with hurdles, accuracy against size, importance."""

from cifarlab import markup
from cifarlab.analysis.chart import COLOURS, GREY, Chart, Line, charts_html
from cifarlab.markup import Html
from cifarlab.tuning.results import Design, Results

OPEN_ROWS, MOST_ROWS, MOST_FAILURES = 30, 2000, 8
MOST_CURVES = 80
MOST_GENES = 3
BLUE, ORANGE, GREEN, RED = COLOURS[:4]


def overview(results: Results, importance: dict[str, float], *, live: bool = False) -> Html:
    if not results.designs:
        return markup.page()
    bars = [(name, markup.bar(share, 200), f"{share:.0%}") for name, share in list(importance.items())[:6]]
    failures = [f"Trial {design.number}: {design.error}" for design in results.designs if design.error]
    parts = [
        markup.heading(
            "Leaderboard", f"validation {markup.spoken(results.measure)}; those trained in full come first"
        ),
        leaderboard(results, list(importance or results.designs[0].point)[:MOST_GENES]),
        charts_html([curves(results), sizes(results)], live=live),
    ]
    if bars:
        parts += [markup.heading("Parameter importance"), markup.table(["setting", "", "share"], bars, 2)]
    if failures:
        parts.append(markup.folded(f"{len(failures)} failed", *map(markup.note, failures[-MOST_FAILURES:])))
    return markup.page(*parts)


def leaderboard(results: Results, genes: list[str]) -> Html:
    header = ["trial", "outcome", markup.spoken(results.measure), "trained epochs", "parameters"]
    header += [name.replace(".", ". ") for name in genes]  # A space after each dot lets a long name wrap.
    rows = []
    for design in results.ranking[:MOST_ROWS]:
        score = markup.score(results.measure, design.score)
        size = f"{design.parameters:,}" if design.parameters else "-"
        values = [short(design.point.get(name)) for name in genes]
        outcome = markup.tag("b", "★ winner") if design is results.winner else results.outcome(design)
        rows.append([design.number, outcome, score, design.epochs_trained, size, *values])
    parts, later = [markup.table(header, rows[:OPEN_ROWS], left=2)], rows[OPEN_ROWS:]
    if later:
        parts.append(markup.folded(f"{len(later):,} more trials", markup.table(header, later, left=2)))
    if rest := len(results.ranking) - len(rows):
        parts.append(markup.note(f"The other {rest:,} are in study.trials."))
    return markup.tag("div", *parts)


def short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def curves(results: Results) -> Chart:
    designs = [design for design in results.ranking if design.curve][:MOST_CURVES]
    lines = []
    for design in reversed(designs):
        is_best = design is results.winner
        label, colour = ("best", ORANGE) if is_best else _kind(design)
        lines.append(Line(label, [*design.curve], [*design.curve.values()], colour, faint=not is_best))
    end = max((design.epochs_trained for design in designs), default=1)
    for epoch, height in results.hurdles.items():
        lines.append(Line("hurdle", [epoch - end / 25, epoch + end / 25], [height, height], RED))
    title = f"Validation {markup.spoken(results.measure)}"
    return Chart(title, "epoch", lines, percent=results.measure in markup.SHARES, x_end=end)


def sizes(results: Results) -> Chart:
    def line(label: str, colour: str, designs: list[Design], **style: bool) -> Line:
        thousands = [(design.parameters or 0) / 1000 for design in designs]
        return Line(label, thousands, [design.score or 0 for design in designs], colour, **style)

    dots = [line(*_kind(design), [design], faint=design.state != "complete") for design in results.scored]
    front = [line("Pareto front", GREEN, results.pareto_front)] if dots else []
    title = f"{markup.spoken(results.measure).capitalize()} against size"
    return Chart(title, "thousands of parameters", dots + front, percent=results.measure in markup.SHARES)


def _kind(design: Design) -> tuple[str, str]:
    return ("trained in full", BLUE) if design.state == "complete" else ("not in full", GREY)
