import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, cli, heir_opt, needs_go, needs_heir

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/relations.md"])
def test_the_commands_shown_succeed(page, checkout):
    lines = [line for block in blocks(page, "bash") for line in block.splitlines() if line.startswith("heirlog ")]
    assert lines
    for line in lines:
        done = cli(*shlex.split(line, comments=True)[1:])
        assert done.exit_code == 0, (line, done.stderr)


@needs_go
def test_the_readme_goes_from_a_model_to_a_prediction_and_a_package(checkout):
    (run,), (package, *deploy) = (
        [shlex.split(line) for line in block.replace("\\\n", "").splitlines()] for block in blocks("README.md", "sh")
    )
    predicted = cli(*run[1:]).stdout
    assert cli(*package[1:]).exit_code == 0
    env = {**os.environ, "GOFLAGS": "-buildvcs=false", "GOWORK": "off"}
    *_, deployed = (subprocess.check_output(["env", *command], env=env, text=True) for command in deploy)
    for printed in predicted, deployed:
        [scores] = json.loads(printed)["results"]
        assert max(scores) == scores[3]


def test_the_readme_shows_what_the_demo_prints(checkout):
    done = cli("opt", "examples/dot_product.mlir")
    assert blocks("README.md", "text")[0] == done.stderr
    removed_and_added = [line for line in blocks("README.md", "diff")[0].splitlines() if line[0] in "+-"]
    for line in removed_and_added:
        assert (line[1:].strip() in done.stdout) == (line[0] == "+")


@pytest.mark.parametrize("page", ["docs/parameters.md", "docs/validation.md"])
def test_the_summary_shown_is_what_compile_prints(page, checkout):
    command, *shown = blocks(page, "console")[0].splitlines()
    printed = cli(*shlex.split(command)[2:]).stderr
    assert "\n".join(line for line in shown if line != "...") in printed


@needs_heir
def test_heirs_layouts_are_kept_by_the_commands_shown(checkout):
    (block,) = (block for block in blocks("docs/heir.md", "bash") if "--mlir-to-secret-arithmetic" in block)
    (_, *flags, source, _, packed), *ours = map(shlex.split, block.splitlines())
    Path(packed).write_text(heir_opt(Path(source).read_text(), *flags))
    for _, *arguments in ours:
        done = cli(*arguments)
        assert done.exit_code == 0, done.stderr
    assert re.search(r"Slots: +1024,", Path("pairs.go").read_text())


def test_the_python_example_runs(checkout, capsys):
    exec(blocks("docs/python.md", "python")[0], {})
    assert "mgmt.relinearize" in capsys.readouterr().out


def test_the_target_file_shown_is_read(checkout, tmp_path):
    (tmp_path / "mine.toml").write_text(blocks("docs/targets.md", "toml")[0])
    assert "--target mine.toml" in cli("opt", "examples/dot_product.mlir", "--target", "mine.toml").stderr


def test_the_relation_reference_is_current():
    written = (ROOT / "docs" / "relation-reference.md").read_text(encoding="utf-8")
    assert written == cli("query", "--list").stdout, "run: heirlog query --list > docs/relation-reference.md"


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
