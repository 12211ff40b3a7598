"""The README's chart, drawn from the table in docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WORKS = [
    "A formula on 344 rows",
    "Flights × 30, .csv",
    "Flights × 30, .parquet",
    "5,000,000 × 20, 1.1 GB .csv",
    "10,000,000 × 10",
    "100,000 × 1,000",
]
SMALL = ["442 × 10", "500 × 400", "100 × 500", "5,000 × 768", "1,000 × 20 × 50"]
TEXT = "TF-IDF, 5,000 × 27,124"
HIGHLIGHT, OTHERS = "#c8500a", "#9db4cc"


def rows_under(heading):
    page = (DOCS / "performance.md").read_text("utf-8")
    lines = page.split(f"\n## {heading}")[1].split("\n## ")[0].splitlines()
    return [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]


def draw_ratios(panel, estimator, ratios):
    bars = panel.barh(list(ratios), ratios.values(), color=HIGHLIGHT)
    panel.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
    panel.axvline(1, color=OTHERS, zorder=0)
    panel.set(title=f"{estimator}: time ÷ scikit-learn's", xticks=[], xlim=(0, 1.4))
    panel.invert_yaxis()
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def draw():
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lineal", "font.size": 9}
    drawing, panels = plt.subplots(
        4, 2, figsize=(9, 6.6), layout="constrained", height_ratios=[6, 2, 3, 8]
    )
    small = {row[0]: row[1:] for row in rows_under("Everyday fits")}
    for at, estimator in enumerate(["LinearRegression", "Ridge"]):
        cells = {shape: small[shape][at] for shape in SMALL} | (
            {TEXT: small[TEXT][0]} if at else {}
        )
        draw_ratios(panels[0, at], estimator, {k: float(v.split()[0]) for k, v in cells.items()})
    rows = rows_under("Tables and large arrays")
    for work, panel in zip(WORKS, panels[1:].flat, strict=True):
        timed = [
            (float(row[2]), row[1]) for row in rows if row[0] == work and row[1] != "the floor"
        ]
        seconds, tools = zip(*sorted(timed, reverse=True), strict=True)
        bars = panel.barh(
            tools, seconds, color=[HIGHLIGHT if t == "lineal" else OTHERS for t in tools]
        )
        panel.bar_label(
            bars,
            [f"{value:.2g} s" if value < 10 else f"{value:.0f} s" for value in seconds],
            padding=3,
        )
        panel.get_yticklabels()[tools.index("lineal")].set(color=HIGHLIGHT, weight="bold")
        panel.set(title=work, xticks=[], xlim=(0, 1.2 * seconds[0]))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    drawing.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
