import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "examples" / "README.md"]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-eu", "-c"]}


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def output_of(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(language, code):
        done = subprocess.run(
            [*RUNNERS[language], code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, language) for page in PAGES for language in RUNNERS if blocks(page, language)],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_examples_run(page, language, output_of):
    if page.name != "README.md" and not os.environ.get("LINEAL_TEST_EXAMPLES"):
        pytest.skip("The manual's examples are run by `make examples`")
    assert "Traceback" not in output_of(language, "\n".join(blocks(page, language)))


def test_the_readme_shows_real_output(output_of):
    _, command, shown = blocks(PAGES[0], "console")[0].split("\n", 2)
    assert output_of("sh", command.removeprefix("$ ")) == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_analysts_page_shows_real_output(output_of):
    for block in blocks(ROOT / "docs" / "paper.md", "console"):
        command, shown = block.split("\n", 1)
        assert output_of("sh", command.removeprefix("$ ")) == shown
