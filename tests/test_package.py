import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import reliability_jax as rj

ROOT = Path(__file__).parents[1]
ALL_SCRIPTS = sorted(ROOT.glob("scripts/[!_]*/[!_]*.py"))
# The language model has dependencies of its own, and downloads its weights.
SCRIPTS = [s for s in ALL_SCRIPTS if s.parent.name != "benchmarks" and s.stem != "language_model"]
LONG_RUNS = {"corruptions", "fgsm", "gap_uncertainty", "inductive_bias", "network_width"}
LONG_RUNS |= {"image_methods", "uci_benchmark", "uniform_ranks", "gate", "unlabelled"}
LONG_RUNS |= {"averaging", "overconfidence", "overfitting", "scaling_laws", "stepped_spectrum"}
LONG_RUNS |= {"random_labels"}
LONGEST = LONG_RUNS | {"projections", "five_points", "unknown_noise", "elbo", "mauna_loa"}
# These compute for longer than they compile.
OPTIMISED = LONG_RUNS | {"verdicts", "tutorial-analysis"}
# Other tests hold these pages' models and methods to exact answers.
LONGEST_PAGES = {"gallery", "command", "audit", "robustness", "extending", "scores", "coming-from"}
LONGEST_PAGES |= {page.stem for page in ROOT.glob("docs/tutorial-*.md")}
MANUAL = sorted(ROOT.glob("docs/*.md"))
# Blocks marked sh or py are only shown: they need a bucket, a download or the reader's own file.
BLOCK = re.compile(r"```(python|bash)\n(.*?)```", re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *MANUAL] if BLOCK.search(page.read_text("utf-8"))]

IMPORT_CHECK = """
import sys
import reliability_jax as rj
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
rj.risk, rj.exact, rj.metrics, rj.Normal
assert not {"pandas", "xarray", "matplotlib"} & set(sys.modules)
for name in rj.__all__:
    getattr(rj, name)
assert all(jax.config.values[name] == value for name, value in before.items())
"""


def marked(path):
    marks = [(pytest.mark.exhaustive, LONGEST | LONGEST_PAGES), (pytest.mark.optimised, OPTIMISED)]
    return pytest.param(path, marks=[mark for mark, names in marks if path.stem in names])


def test_the_index_lists_each_script_under_its_folder():
    index = (ROOT / "scripts/README.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", index, re.MULTILINE)
    listed = {(folder, name) for folder, names in rows for name in re.findall(r"\w+", names)}
    assert listed == {(script.parent.name, script.stem) for script in ALL_SCRIPTS}


@pytest.mark.parametrize("page", MANUAL, ids=lambda path: path.name)
def test_a_page_starts_with_a_question_and_an_example_and_is_listed(page):
    opening = page.read_text("utf-8").partition("\n## ")[0]
    _title, first_paragraph, *_ = opening.split("\n\n")
    assert "?" in first_paragraph
    assert "```" in opening
    assert f"](docs/{page.name})" in (ROOT / "README.md").read_text("utf-8")


def test_the_changelog_and_the_citation_have_this_version():
    assert f"\n## {rj.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert f"\nversion: {rj.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_importing_is_lazy_and_changes_no_setting():
    run = subprocess.run([sys.executable, "-c", IMPORT_CHECK], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_no_function_is_declared_to_return_any():
    def is_any(hint):
        if isinstance(hint, ast.Subscript) and ast.unparse(hint.value) in ("tuple", "list"):
            return is_any(hint.slice)
        if isinstance(hint, ast.Tuple | ast.BinOp):
            return any(map(is_any, ast.iter_child_nodes(hint)))
        return isinstance(hint, ast.Name) and hint.id == "Any"

    vague = [
        f"{path.name}: {node.name}"
        for path in ROOT.glob("reliability_jax/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef) and is_any(node.returns)
    ]
    assert vague == []


@pytest.mark.slow
@pytest.mark.parametrize("script", list(map(marked, SCRIPTS)), ids=lambda path: path.stem)
def test_reproductions_hold(script, tmp_path, request):
    if re.search(r"dataset\(|data_folder\(", script.read_text("utf-8")):
        request.getfixturevalue("data_folder")
    command = [sys.executable, script, "--quick", "--out", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "holds" in run.stdout
    assert (tmp_path / f"{script.stem}.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.parametrize("page", list(map(marked, PAGES)), ids=lambda path: path.name)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "bash":
            subprocess.run(["bash", "-e", "-c", code], check=True)
            continue
        code = code.replace("repeats=200", "repeats=4")  # the same program, on fewer data sets
        with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
            exec(compile(code, page.name, "exec"), names)
