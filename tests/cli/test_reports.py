"""`audit` and `score` as users run them."""

import base64
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import reliability_jax as rj
from reliability_jax.cli import app

pytestmark = pytest.mark.slow
QUICK = ["--methods", "constant,linear", "--input-noise-std", "1", "--splits", "3"]
AUDIT = ["audit", "t.csv", "--target", "y", "--domain", "site", "--train-on", "1", *QUICK]


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, noise = np.random.default_rng(0).standard_normal((2, 400))
    there = np.arange(400) >= 300
    table = pd.DataFrame(
        {"x": x + there, "site": np.where(there, "2b", "1"), "y": x + noise + 5 * there}
    )
    table.to_csv("t.csv", index=False)
    pd.DataFrame({"mean": x, "std": 0.5, "y": x + noise}).to_csv("p.csv", index=False)
    return table


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_three_files_hold_the_same_figures_and_say_how_to_repeat_them():
    done = run(*AUDIT, "--json", "--seed", "3")
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    assert document == json.loads(Path("audit.json").read_text())
    rows, page = pd.read_csv("audit.csv"), Page("audit.html")
    assert rows["value"].tolist() == pytest.approx(
        [float(each["value"]) for each in document["figures"]]
    )
    error = rows.query("figure == 'error' and model == 'linear' and treatment == 'raw'").iloc[1]
    assert f"{error.value:.3g}{error.lower:.3g} to {error.upper:.3g}" in page.text
    assert all(found["text"] in page.text for found in document["findings"])
    assert all(source.startswith("data:image/") for source in page.sources)
    assert "Regression, told from the target" in done.stderr

    assert document["command"] in page.text
    assert run(*shlex.split(document["command"])[1:], "--out", "again").exit_code == 0
    for name in ("audit.html", "audit.csv", "audit.json"):
        assert Path("again", name).read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("requirement", "status"),
    [
        ("coverage>=0.8", 1),
        ("ID:coverage>=0.8", 0),
        ("ID:coverage_lower>0.95", 1),
        ("3:error<1", 2),
    ],
)
def test_the_release_gate(requirement, status):
    assert run(*AUDIT, "--require", requirement).exit_code == status
    assert ("Not met" in Page("audit.html").text) == (status == 1)


def test_a_refused_requirement_leaves_an_earlier_report_whole():
    Path("score.html").write_text("earlier")
    assert run("score", "p.csv", "--require", "nowhere:error<1").exit_code == 2
    assert Path("score.html").read_text() == "earlier"


def test_users_text_stays_text(frame):
    column, domain, value = "=1+$x^$<script>", "@[bold]_", "<b>$a$\x1b[2J東"
    names = {"x": column, "site": domain}
    frame.replace({"2b": value}).rename(columns=names).to_csv("t.csv", index=False)
    done = run(*AUDIT, "--domain", domain)
    shown, page = f"{domain} = " + value.replace("\x1b", r"\x1b"), Page("audit.html")
    assert "\x1b" not in done.output
    assert done.stdout.count(shown) >= 2
    assert "script" not in page.tags
    assert shown in page.text
    assert column in page.text
    pictures = [base64.b64decode(source.partition(",")[2]) for source in page.sources]
    labels = {text.strip() for svg in pictures for text in ElementTree.fromstring(svg).itertext()}
    assert {shown, column} <= labels
    cells = pd.read_csv("audit.csv")[["domain", "of"]].dropna().to_numpy().ravel()
    assert f"'{column}" in cells
    assert not any(re.match("[=@+]", cell) for cell in cells)


def test_a_test_file_is_read_like_the_first(frame):
    frame["code"] = ["01", "a", "b", "c"] * 75 + ["01"] * 100
    frame[:300].to_csv("t.csv", index=False)
    frame[300:].iloc[:, ::-1].rename(columns=str.upper).to_csv("u.csv", sep=";", index=False)
    done = run("audit", "t.csv", "--target", "y", "--test", "u.csv", "--drop", "site", *QUICK)
    assert "In the test file (100 rows) the RMSE rises" in " ".join(done.stdout.split())
    assert "no ID row has" not in done.stderr


def test_apply_and_one_line_of_python_agree():
    assert run("score", "p.csv", "--require", "coverage>0.75").exit_code == 0
    Path("new.csv").write_text("mean,std\n0,0.5\n10,1\n")
    assert run("score", "new.csv", "--apply", "calibrator.json").exit_code == 0
    new = rj.io.load_calibrator("calibrator.json")(mean=[0.0, 10.0], std=[0.5, 1.0])
    with np.load("calibrated.npz") as archive:
        arrays = dict(archive)
    for written in (pd.read_csv("calibrated.csv"), arrays):
        np.testing.assert_allclose(written["upper"], new.regions.upper)
    assert new.regions.upper[0] == pytest.approx(1.645, abs=0.8)


def test_apply_keeps_the_files_own_columns_and_can_be_gated(frame):
    assert run("score", "p.csv").exit_code == 0
    ids = [f"{k:04}" for k in range(399)] + ["=1+1"]
    pd.read_csv("p.csv").assign(id=ids, lower="-1", y=frame["y"]).to_csv("new.csv", index=False)
    applying = "score", "new.csv", "--apply", "calibrator.json", "--require"
    done = run(*applying, "coverage>0.8")
    written = pd.read_csv("calibrated.csv", dtype={"id": str})
    assert written["id"].tolist() == [*ids[:-1], "'=1+1"]
    assert (written["lower_given"] == -1).all()
    covered = written["y"].between(written["lower"], written["upper"]).mean()
    assert done.exit_code == 1
    assert f"NOT MET: coverage>0.8 at ID, where it is {covered:.4g}" in done.stderr

    pd.read_csv("new.csv").drop(columns="y").to_csv("new.csv", index=False)
    assert run(*applying, "width<9").exit_code == 0
    refused = run(*applying, "coverage>0.8")
    assert (refused.exit_code, "have no labels" in refused.stderr) == (2, True)


def test_two_npy_files_of_points_and_an_unlabelled_third(frame):
    (
        np.save("y_pred.npy", frame["x"]),
        np.save("y.npy", frame["y"]),
        np.save("new.npy", frame["x"] + 3),
    )
    done = run("score", "y_pred.npy", "y.npy", "--test", "new.npy", "--json")
    document = json.loads(done.stdout)
    assert document["command"] == "reliability-jax score y_pred.npy y.npy --test new.npy --seed 0"
    assert "'prediction' (mean up from" in Page("score.html").text


def test_an_audit_predicts_new_rows_beside_their_own_columns():
    Path("new.csv").write_text("name,X\n007,0\n008,1\n")
    assert run(*AUDIT, "--predict", "new.csv").exit_code == 0
    written = pd.read_csv("predictions.csv", dtype={"name": str})
    assert written["name"].tolist() == ["007", "008"]
    np.testing.assert_allclose(written["mean"], [0, 1], atol=5 * np.sqrt(2 / 200))
    assert "predictions.csv is not from this run" in run(*AUDIT).stderr


def test_the_page_is_short_until_it_is_opened_and_needs_no_manual():
    assert run(*AUDIT, *["--require", "error<9"] * 30).exit_code == 0
    html = Path("audit.html").read_text("utf-8").partition("<body>")[2]

    def words(text):
        return re.sub("<[^>]*>", " ", text).split()

    assert len(words(html.partition("</section>")[0])) < 150
    assert len(words(re.sub("(?s)</summary>.*?</details>", " ", html))) <= 1200
    assert "<details open" not in html
    assert "AUROC" not in words(html)


def test_apply_matches_classes_by_name():
    saved = Path(__file__).parents[1] / "io" / "calibrators" / "temperature.json"
    Path("new.csv").write_text("logit_=c,logit_a,logit_b\n0,4,2\n9,0,0\n")
    assert run("score", "new.csv", "--apply", str(saved)).exit_code == 0
    written = pd.read_csv("calibrated.csv")
    assert written["set"].tolist() == ["a|b", "'=c"]
    assert written["prediction"].tolist() == ["a", "'=c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*AUDIT, "--train-on", "9"], "has no value '9'"),
        ([*AUDIT, "--require", "coverage"], "Keep the quotation marks"),
        ([*AUDIT, "--drop", "y"], "cannot be dropped"),
        ([*AUDIT, "--out", "t.csv"], "is a file"),
        (["audit", "audit.csv", "--target", "y"], "would overwrite"),
        (["score", "t.csv"], "none of the usual names"),
        (["score", "none.npz"], "none.npz"),
        (["score", "p.csv", "--score", "aps"], "score must be"),
        (["score", "p.csv", "--apply", "t.csv"], "not whole JSON"),
        (["score", "p.csv", "--apply", "t.csv", "--alpha", "0.2"], "--alpha has no effect"),
    ],
)
def test_bad_input_gives_one_message_and_loses_nothing(arguments, message):
    Path("audit.csv").write_text("earlier")
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["audit.csv", "p.csv", "t.csv"]
    assert Path("audit.csv").read_text() == "earlier"
