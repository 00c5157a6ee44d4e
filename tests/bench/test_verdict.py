"""Leaderboards and verdicts, on results whose scores are set by hand."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest

from sfv_gym.bench import Experiment, Results
from sfv_gym.bench.experiment.plan import make_plan
from sfv_gym.bench.report import cells
from sfv_gym.bench.report.comparison import across_settings
from sfv_gym.bench.report.figures import Figures
from sfv_gym.bench.report.formats import Cell, ResultTable
from sfv_gym.bench.report.latex import escape, to_latex
from sfv_gym.bench.report.leaderboards import Leaderboards
from sfv_gym.bench.report.panels import AgentStyles
from sfv_gym.bench.report.verdict import verdict_sections

LUCK = np.array([0.0, 0.2, -0.1, 0.1, 0.3])
JITTER = np.array([0.01, -0.01, 0.02, 0.0, -0.02])


def results(scores, metric="lift"):
    """`scores` has each agent's (settings, seeds). NaN fails. Curves rise straight from 0."""
    n_settings, n_seeds = np.shape(next(iter(scores.values())))
    experiment = Experiment(
        environments=[{"world": "tiny.npz", "k": range(1, n_settings + 1)}],
        agents=[{"agent": "moody.py:Dice", "name": x, "patience": n} for n, x in enumerate(scores)],
        seeds=n_seeds,
        rank_by=metric,
    )
    plan, records = make_plan(experiment), {}
    for run, setting, agent, seed in plan.manifest.runs:
        score, job = scores[agent][setting][seed], plan.jobs[run]
        curve = [
            {"checkpoint": n, "step": 15 * n, "samples": 15 * n, "exploration_regret": n}
            | {metric: score * n / 4}
            for n in (1, 2, 3, 4)
        ]
        outcome = job.record(metrics={"lift": 0.25, metric: score}, done=False, curve=curve)
        records[run] = job.failure("It broke") if np.isnan(score) else outcome
    return Results(Path(), plan.manifest, records)


def board(scores):
    rows = Leaderboards(results(scores)).tables[0].rows
    return [(row[0].text, row[1].text, row[6].text) for row in rows]


def sentences(scores, **options):
    return " ".join(verdict_sections(Leaderboards(results(scores, **options)))[0].sentences)


def test_failing_on_the_worst_seed_is_no_way_up(desk):
    scores = {"Flaky": [[0.6, 0.6, np.nan]], "Steady": [[0.5, 0.5, 0.5]], "Poor": [[0.1, 0.2, 0.3]]}
    assert [row[:2] for row in board(scores)] == [
        ("Steady", "1"),
        ("Poor", "2"),
        ("Flaky", "unranked"),
    ]
    assert "Flaky" not in sentences(scores).partition("Left out")[0]
    assert sentences(scores).endswith("Left out, for a failed or missing run: Flaky.")


def test_agents_share_a_rank_until_a_test_parts_them(desk):
    scores = {"C": [LUCK - 0.3 - JITTER], "A": [LUCK + 0.001], "B": [LUCK + JITTER]}
    assert board(scores) == [("A", "1=", ""), ("B", "1=", "not shown"), ("C", "3", "yes")]
    assert sentences(scores).startswith("No agent is clearly best by lift")
    assert "the first, A, from B. Its lead over the rest is more than chance" in sentences(scores)
    del scores["B"]
    assert sentences(scores).startswith("A is best by lift")
    assert "lead over every other agent is more than chance" in sentences(scores)


def test_one_seed_tests_nothing_and_equal_scores_tie(desk):
    scores = {"A": [[0.9]], "B": [[0.9]], "C": [[0.1]]}
    assert board(scores) == [("A", "1=", ""), ("B", "1=", "untested"), ("C", "3", "untested")]
    assert sentences(scores).startswith("A and B tie for first by lift")
    assert "With one seed no gap can be tested" in sentences(scores)


def test_settings_that_share_a_seed_do_not_multiply_the_evidence(desk):
    one = {"A": [LUCK], "B": [JITTER]}
    many = {name: rows * 6 for name, rows in one.items()}
    assert results(many).verdict()["p_value"][1] == pytest.approx(
        results(one).verdict()["p_value"][1]
    )


def test_a_setting_s_unit_does_not_decide_a_verdict_in_which_lower_is_better(desk):
    scores = {"Big": [[100, 100], [2, 2], [2, 2]], "Small": [[900, 900], [1, 1], [1, 1]]}
    verdict = results(scores, "spotlight_regret").verdict()
    assert list(verdict["agent"]) == ["Small", "Big"]
    assert list(verdict["mean"]) == pytest.approx([2 / 3, 1 / 3])
    assert list(verdict["mean_rank"]) == pytest.approx([4 / 3, 5 / 3])
    assert verdict["improvement"][1] == pytest.approx(2 / 3)
    alone = results({name: rows[:1] for name, rows in scores.items()}, "spotlight_regret").verdict()
    assert (list(alone["agent"]), alone["improvement"][1]) == (["Big", "Small"], 1)


def test_the_verdict_says_when_another_aggregate_disagrees(desk):
    scores = {"Spiky": [[1.0], [0.1], [0.1], [0.1]], "Even": [[0.2]] * 4}
    assert "By interquartile mean, Even is first. By mean rank, Even is first." in sentences(scores)


def test_a_win_by_stopping_first_is_set_beside_how_good_the_answer_is(desk):
    text = sentences({"Rash": [[5, 6]], "Sure": [[50, 60]]}, metric="samples")
    assert "An early stop may be a wrong one: the lift of Rash is 0.250." in text


def overall_panels(scores, metric="lift"):
    """For each panel of the first figure: its bars' lengths, and the values beside them."""
    boards = Leaderboards(results(scores, metric))
    figure = next(Figures(boards).draw([*across_settings(boards.comparisons)])).draw(7.2)
    return [
        ([bar.get_width() for bar in axes.patches], [text.get_text() for text in axes.texts])
        for axes in figure.axes
    ]


def test_the_overall_figure_shows_the_verdict_s_means_and_each_setting_s(desk):
    whole, first, second = overall_panels({"B": [[0.1, 0.3], [0.6, 0.6]], "A": [[0.9] * 2] * 2})
    assert whole == (pytest.approx([0.9, 0.4]), ["0.90", "0.40"])
    assert (first[1], second[1]) == (["0.90", "0.20"], ["0.90", "0.60"])
    whole, first, _ = overall_panels({"B": [[3e6], [40]], "A": [[2e4], [20]]}, "spotlight_regret")
    assert (whole[0], first[1]) == ([1, 0], ["20k", "3M"])


def test_figures_leave_out_an_agent_where_a_run_of_it_failed(desk):
    boards = Leaderboards(results({"Flaky": [[0.9, np.nan]], "Steady": [[0.5, 0.5]]}))
    (learning,) = [one for one in Figures(boards).draw([]) if one.name == "learning"]
    assert [text.get_text() for text in learning.draw(7.2).legends[0].texts] == ["Steady"]


def test_long_names_stay_apart_in_a_figure():
    swept = [f"Learner(a={'x' * 30}, rate={rate}, z={'y' * 30})" for rate in (1, 2)]
    plain = [f"{'x' * 30}{middle}{'y' * 30}" for middle in "ab"]
    labels = [*AgentStyles([*swept, *plain]).label.values()]
    assert labels[:2] == ["Learner(rate=1)", "Learner(rate=2)"]
    assert labels[2] != labels[3]


def test_rewards_in_a_small_unit_do_not_read_as_zero():
    assert str(cells.estimate(2.34e-5, 2e-5, 2.68e-5, 10**6)) == "0.000023 ±\xa00.000002"
    assert str(cells.estimate(1e-17)) == "0.000"


def test_plus_or_minus_is_one_standard_error_and_the_test_s_column_says_yes_or_no(desk):
    boards = Leaderboards(results({"A": [LUCK], "B": [LUCK - 0.3 - JITTER]}))
    assert boards.tables[0].rows[0][2].note == f"±\xa0{LUCK.std(ddof=1) / 5**0.5:.3f}"
    text = verdict_sections(boards)[0].tables[0].csv().decode()
    _, second = csv.DictReader(io.StringIO(text))
    assert second["Gap is more than chance"] == "yes"
    assert 0 < float(second["p-value"]) < 0.001


def test_the_views_needed_to_match(desk):
    found = results({"Fast": [[0.8, 0.8]], "Slow": [[0.3, 0.5]], "Lost": [[0.1, 0.1]]})
    table = found.views_to_match().set_index(["agent", "other"])
    assert list(table.loc["Fast", "Slow"][1:]) == [pytest.approx(30), pytest.approx(0.5), False]
    assert list(table.loc["Fast", "Lost"][1:]) == [15, 0.25, True]
    rows = verdict_sections(Leaderboards(found))[0].tables[-1].rows
    shares = [(row[0].text, row[2].text.replace("\xa0", "")) for row in rows]
    assert shares == [("Fast", ""), ("Slow", "50%"), ("Lost", "≤25%")]
    assert table.loc["Slow", "Fast"]["views"] == np.inf


def test_a_table_s_csv_has_numbers_and_runs_no_formula():
    rows = [[Cell("=1+1"), Cell("−0.12", "± 0.1", (-0.1234, -0.2, 0.0))], [Cell("B"), Cell("–")]]
    text = ResultTable("t", "T", "", ["Agent", "Lift\xa0↑"], rows).csv().decode()
    assert list(csv.reader(io.StringIO(text))) == [
        ["Agent", "Lift", "Lift, low", "Lift, high"],
        ["'=1+1", "-0.1234", "-0.2", "0.0"],
        ["B", "–", "", ""],
    ]


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]~^<", r"{[}1]\textasciitilde{}\textasciicircum{}$<$"),
        ("Δλ", r"$\Delta$$\lambda$"),
        ("ε-Köln\n模", r"$\epsilon$-{}Köln (U+6A21)"),
    ],
)
def test_names_stay_text_in_latex(name, latex):
    assert escape(name) == latex


def test_a_large_table_is_cut_into_parts_that_fit_a_page_and_loses_no_cell():
    name = "Learner(exploration=epsilon_greedy, rate={})".format
    rows = [[Cell(name(i)), *(Cell(f"at {i}/{j};", "x" * 12) for j in range(6))] for i in range(30)]
    text = to_latex(ResultTable("t", "T", "", ["Agent", *"abcdef"], rows))
    assert sorted(re.findall(r"at \S+;", text)) == sorted(x.text for row in rows for x in row[1:])
    assert max(page.count(r"\\") for page in text.split(r"\begin{table}")) <= 48
    assert max(line.count("&") for line in text.splitlines()) == 2
