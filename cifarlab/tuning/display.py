"""A study's results as HTML: the leaderboard, curves with hurdles, accuracy against size, importance."""

from cifarlab import markup
from cifarlab.analysis.chart import COLOURS, GREY, Chart, Line, charts_html
from cifarlab.markup import Html
from cifarlab.tuning.results import Design, Results

ROWS = 8
MOST_CURVES = 80
MOST_GENES = 3
BLUE, ORANGE, GREEN, RED = COLOURS[:4]


def overview(results: Results, importance: dict[str, float], *, live: bool = False) -> Html:
    if not results.designs:
        return markup.page()
    bars = [(name, markup.bar(share, 200), f"{share:.0%}") for name, share in list(importance.items())[:6]]
    failures = [f"Trial {design.number}: {design.error}" for design in results.designs if design.error]
    return markup.page(
        markup.heading("Leaderboard", f"validation {results.measure}; those trained in full come first"),
        leaderboard(results, list(importance)),
        charts_html([curves(results), sizes(results)], live=live),
        *(
            [markup.heading("Parameter importance"), markup.table(["setting", "", "share"], bars, 2)]
            if bars
            else []
        ),
        *(
            [markup.folded(f"{len(failures)} failed", *map(markup.note, failures[-ROWS:]))]
            if failures
            else []
        ),
    )


def leaderboard(results: Results, important: list[str]) -> Html:
    genes = (important or list(results.designs[0].point))[:MOST_GENES]
    rows = [
        [
            design.number,
            design.state,
            markup.score(results.measure, design.score),
            design.epochs_trained,
            f"{design.parameters:,}" if design.parameters else "-",
            *(short(design.point.get(name)) for name in genes),
        ]
        for design in results.ranking[:ROWS]
    ]
    # A space after each dot lets a long name wrap.
    header = [
        "trial",
        "state",
        results.measure,
        "trained epochs",
        "parameters",
        *(g.replace(".", ". ") for g in genes),
    ]
    return markup.table(header, rows, left=2)


def short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def curves(results: Results) -> Chart:
    designs = [design for design in results.ranking if design.curve][:MOST_CURVES]
    winner = results.winner
    lines = []
    for design in reversed(designs):
        label, colour = ("best", ORANGE) if design is winner else _kind(design)
        lines.append(
            Line(label, [*design.curve], [*design.curve.values()], colour, faint=design is not winner)
        )
    end = max((design.epochs_trained for design in designs), default=1)
    for epoch, height in results.hurdles.items():
        lines.append(Line("hurdle", [epoch - end / 25, epoch + end / 25], [height, height], RED))
    return Chart(
        f"Validation {results.measure}", "epoch", lines, percent=results.measure == "accuracy", x_end=end
    )


def sizes(results: Results) -> Chart:
    def line(label: str, colour: str, designs: list[Design], **style: bool) -> Line:
        thousands = [(design.parameters or 0) / 1000 for design in designs]
        return Line(label, thousands, [design.score or 0 for design in designs], colour, **style)

    dots = [line(*_kind(design), [design], faint=design.state != "complete") for design in results.scored]
    front = [line("Pareto front", GREEN, results.pareto_front)] if dots else []
    title = f"{results.measure.capitalize()} against size"
    return Chart(title, "thousands of parameters", dots + front, percent=results.measure == "accuracy")


def _kind(design: Design) -> tuple[str, str]:
    return ("trained in full", BLUE) if design.state == "complete" else ("not in full", GREY)
