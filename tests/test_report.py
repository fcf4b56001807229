"""What `train` and `evaluate` show, end to end."""

import json
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest

import pipcfr_cli
from pipcfr_cli.cli.summary import print_summary
from pipcfr_cli.evaluation import wording
from pipcfr_cli.report import render
from pipcfr_cli.stats.results import Arm, Evaluation, Interval, NamedResponse, PostTreatment, TrainingAccount

ODD = ["<script>", "[red]", "$x$", "=1+1", "{{ 7*7 }}", "</svg>&amp;", "東京", r"$\frac{$"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.setdefault(self.lasttag, []).append(text.strip())


@pytest.fixture(scope="module")
def odd():
    """An evaluation whose every name and label looks like markup."""
    rng = np.random.default_rng(0)
    label, treated = rng.integers(len(ODD), size=1500), rng.integers(2, size=1500)
    frame = pl.DataFrame(
        {
            "<script>": np.array(ODD)[label],
            "$x$": np.array(["[red]", "\x1b[2J<b>"])[treated],
            "[/red]": treated * label + rng.normal(size=1500),
        }
    )
    model = pipcfr_cli.train(frame, {"X": ["<script>"], "T": "$x$", "Y": "[/red]", "control": "[red]"})
    return pipcfr_cli.evaluate(frame, model, by="<script>", policy=pipcfr_cli.Policy(cost=2))


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_page_and_its_charts(odd):
    with matplotlib.rc_context({"text.usetex": True}):
        page = Page(render(odd, "</title><script>"))
    assert "script" not in page.tags and page.texts["title"][0] == "</title><script>"
    assert set(ODD) <= set(page.texts["text"]) and set(ODD) <= set(page.texts["td"])
    assert all(link.startswith("#") for link in page.links)


def test_names_stay_text_in_the_terminal(odd, capsys):
    print_summary(odd)
    shown = capsys.readouterr()
    assert all(name in shown.out for name in [*ODD, "[/red]", r"\x1b[2J<b>"]) and "\x1b" not in shown.out
    assert "trained on" in shown.err


def test_the_same_result_gives_the_same_page(odd):
    assert render(odd, "A title") == render(odd, "A title")


def test_the_page_has_the_verdict_first_and_then_every_chart(pipcfr, sample_data):
    shown = pipcfr("train", sample_data / "train.csv", "--schema", sample_data / "roles.yaml", "--report", "page.html")
    text = Path("page.html").read_text(encoding="utf-8")
    assert wording.HEADLINES["varies"] in shown.stdout and "narrower than without" in shown.stdout
    assert text.index(wording.HEADLINES["varies"]) < text.index("<svg")
    assert Page(text).texts["h2"][0] == shown.stdout.splitlines()[0]
    headings = " ".join(Page(text).texts["h3"])
    assert all(name in headings for name in ("Spread", "Gain", "Calibration", "along", "Overlap", "What S"))


def test_a_page_of_errors_and_training_curves_alone():
    training = TrainingAccount(method="tarnet", curves={"outcome": [3.0, 2.0, 2.5], "unused": []})
    page = Page(render(Evaluation(rows=9, arms={"1": Arm(pehe=0.25, ate_error=0.1)}, training=training), "A title"))
    assert page.tags.count("svg") == 1 and "0.250" in page.texts["b"]


def test_the_account_of_s():
    def told(**account):
        return " ".join(
            wording.about_training(TrainingAccount(method="pipcfr", post_treatment=PostTreatment(**account)))
        )

    response = NamedResponse(columns=["visits"], weights={"1": -1.5})
    account = {"noise_removed": 0.62, "responses": [response], "put_back": {"1": 0.25}}
    useless, useful = (told(narrowing=narrowing, **account) for narrowing in (0.01, 0.4))
    assert "did not narrow" in useless and "62%" not in useless
    assert all(part in useful for part in ("40% narrower", "visits", "-1.50"))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ((19.234, 11.61, 26.85), "19.2 (11.6 to 26.9)"),
        ((2_345_678, 2_345_100, 2_346_256), "2,345,678 (2,345,100 to 2,346,256)"),
        ((2.34e-6, -1e-9, 4.68e-6), "0.0000023 (0.0000000 to 0.0000047)"),
        ((0, 0, 0), "0 (0 to 0)"),
    ],
)
def test_figures_are_as_precise_as_their_intervals(values, shown):
    assert wording.span(Interval(**dict(zip(("estimate", "low", "high"), values, strict=True)))) == shown


def test_jobcorps_raises_weekly_earnings_by_about_nineteen(pipcfr, shared):
    folder = shared / "data/jobcorps"
    found = json.loads(pipcfr("train", folder / "jobcorps.parquet", "--schema", folder / "roles.yaml", "--json").stdout)
    ate, levels = found["arms"]["1"]["ate"], found["levels"]
    assert levels["1"]["raw_mean"] - levels["0"]["raw_mean"] == pytest.approx(16.1, abs=0.1)
    assert ate["estimate"] == pytest.approx(19, abs=2) and (ate["high"] - ate["low"]) / 3.92 == pytest.approx(
        4, abs=0.4
    )


def test_a_trial_with_one_effect_and_known_chances():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=3000), rng.binomial(1, 0.25, 3000)
    frame = pl.DataFrame({"x": x, "t": t, "y": x + t + rng.normal(size=3000)})
    right, wrong = (pipcfr_cli.train(frame, {"X": ["x"], "T": "t", "Y": "y", "propensity": p}) for p in (0.25, 0.5))
    arm = right.summary.arms["1"]
    assert arm.verdict == "average-only" and not right.summary.warnings
    assert all(group.predicted == pytest.approx(1, abs=0.2) for group in arm.calibration)
    assert any("below what `propensity`" in warning for warning in wrong.summary.warnings)  # so it was not estimated


def test_an_effect_of_the_weekend_is_shown_by_weekday():
    rng = np.random.default_rng(0)
    day, t = rng.integers(350, size=2000), rng.integers(2, size=2000)
    y = 2 * t * (day % 7 >= 5) + rng.normal(size=2000)
    frame = pl.DataFrame({"day": np.datetime64("2024-01-01") + day, "t": t, "y": y})
    (driver,) = pipcfr_cli.train(frame, {"X": ["day"], "T": "t", "Y": "y"}).summary.arms["1"].drivers
    assert [point.value for point in driver.effects if point.mean > 1] == ["Saturday", "Sunday"]


def test_an_outcome_that_outweighs_all_others_is_named():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    frame = pl.DataFrame({"x": x, "t": np.arange(500) % 2, "y": [99_999.0, *(x + noise)[1:]]})
    (warning,) = pipcfr_cli.train(frame, {"X": ["x"], "T": "t", "Y": "y"}).summary.warnings
    assert "'y' is about 99,999" in warning


def test_a_verdict_without_overlap_is_doubted_where_it_is_given(pipcfr):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    pl.DataFrame({"x": x, "t": x > 0, "y": x + (x > 0) + noise}).write_csv("rule.csv")
    pipcfr("init", "rule.csv", "--treatment", "t", "--outcome", "y", "--pre", "x")
    assert "rest on extrapolation" in pipcfr("train", "rule.csv", "--schema", "roles.yaml").stdout
    assert "gives away" in pipcfr("train", "rule.csv", "--schema", "roles.yaml", "--json").stderr
