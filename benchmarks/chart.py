"""The README's chart, drawn from the table in docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WORKS = ["10,000,000 × 10", "1,000,000 × 100", "100,000 × 1,000", "5,000,000 × 20, 1.1 GB .csv"]
HIGHLIGHT = "#c8500a"


def draw():
    import matplotlib.pyplot as plt

    page = (DOCS / "performance.md").read_text("utf-8")
    lines = page.split("\n## Results")[1].split("\n## ")[0].splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lineal", "font.size": 9}
    drawing, panels = plt.subplots(2, 2, figsize=(9, 4.6), layout="constrained")
    for work, panel in zip(WORKS, panels.flat, strict=True):
        timed = [
            (float(row[2]), row[1]) for row in rows if row[0] == work and row[1] != "the floor"
        ]
        seconds, tools = zip(*sorted(timed, reverse=True), strict=True)
        bars = panel.barh(
            tools, seconds, color=[HIGHLIGHT if t == "lineal" else "#9db4cc" for t in tools]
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
