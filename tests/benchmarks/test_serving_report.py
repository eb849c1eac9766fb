"""The benchmark's ratios, verdicts, tables and chart, from made-up figures."""

import shutil
from xml.etree import ElementTree

import pytest

from benchmarks.serving import results, supplies
from benchmarks.serving.__main__ import main, parse
from benchmarks.serving.parts import GPU_PARTS, PARTS
from benchmarks.serving.rig import turns
from benchmarks.serving.samples import Samples, figure
from benchmarks.serving.targets import Target, Worst
from support.containers import CHECKOUT

pytestmark = pytest.mark.rarely_changed


def save(folder, part, series, busy_share=0.0):
    results.save(folder, part, results.Result(Samples(series), "a CPU", "", busy_share, "", 1))


def test_ratios_are_paired_by_round_and_only_where_both_took_part():
    samples = Samples({"sagedock": {"rate": [10, 30, 40, 99]}, "mosec": {"rate": [20, 10, 20]}})
    assert Target((), "", "rate", "at least", 1, "mosec").by_round(samples) == [0.5, 3, 2]
    assert Target((), "", "rate", "at least", 1, "aws-tuned").by_round(samples) == []
    assert Target((), "", "rate", "under", 1).by_round(samples) == [10, 30, 40, 99]


def test_several_parts_give_a_geometric_mean_and_an_excess_is_a_difference():
    parts = [Samples({"sagedock": {"rate": [rate]}, "mosec": {"rate": [1]}}) for rate in (2, 8)]
    assert Target((), "", "rate", "under", 1, "mosec").by_round(*parts) == [pytest.approx(4)]
    assert Target((), "", "rate", "under", 1, "mosec", is_excess=True).by_round(parts[1]) == [7]


@pytest.mark.parametrize(
    ("relation", "values", "verdict"),
    [
        ("at least", [2, 3], "met"),
        ("at least", [1, 1.9, 100], "**missed** in 2 of 3 rounds"),
        ("at most", [1, 2, 100], "met in 2 of 3 rounds"),
        ("at most", [2.01], "**missed**"),
        ("under", [2], "**missed**"),
    ],
)
def test_the_median_decides_and_dissent_is_shown(relation, values, verdict):
    assert Target((), "", "", relation, 2).verdict(values) == verdict


def test_the_worst_series_decides_for_the_formats():
    samples = Samples({"CSV": {"ratio": [1, 9, 1]}, "JSON": {"ratio": [2, 3, 2]}})
    assert Worst((), "", "ratio", "at most", 1.5).by_round(samples) == [2, 3, 2]


def test_the_parts_for_gpus_run_only_when_asked_for():
    assert parse(["--rehearse"]).only == parse(["--gpu"]).only == [*GPU_PARTS]
    assert {*parse([]).only} == PARTS.keys() - GPU_PARTS.keys()
    with pytest.raises(SystemExit, match="2"):
        parse(["--rehearse", "--publish"])


def test_figures_have_three_significant_digits():
    values = [12345, 999.6, 99.96, 2.5, 0.04567]
    assert [*map(figure, values)] == ["12,300", "1,000", "100", "2.50", "0.0457"]


def test_each_round_gives_everyone_one_turn_in_a_changing_order():
    schedule = [*turns({"a": 6, "b": 6, "c": 2})]
    rounds = ["".join(name for at, name in schedule if at == number) for number in range(6)]
    assert schedule == sorted(schedule, key=lambda turn: turn[0])
    assert ["".join(sorted(names)) for names in rounds] == ["abc"] * 2 + ["ab"] * 4
    assert {"ab", "ba"} <= set(rounds)


def test_parts_run_apart_make_one_report_and_chart(tmp_path, monkeypatch, capsys):
    kept, page = tmp_path / "kept", tmp_path / "docs/reference/performance.md"
    rates = {"sagedock": [900, 1000, 1200], "mosec": [1000, 2000, 1500], "aws-tuned": [300] * 3}
    save(kept, "small", {name: {"per_second": values} for name, values in rates.items()})
    save(kept, "multi-model", {"sagedock": {"load_ms": [20], "mebibytes": [12]}}, busy_share=0.9)
    page.parent.mkdir(parents=True)
    shutil.copy(CHECKOUT / "docs/reference/performance.md", page)
    monkeypatch.setattr(supplies, "CHECKOUT", tmp_path)

    for _ in range(2):
        assert main(["--report", "--publish", f"--results={kept}"]) == 0
        printed = capsys.readouterr().out
    assert "throughput ÷ tuned AWS | at least 2.5 | 3.33 (3.00 to 4.00) | met |" in printed
    assert "| The same ÷ mosec | at least 1 | 0.800 (0.500 to 0.900) | **missed** |" in printed
    assert "one caller's median ÷ the floor | at most 2 |  | not measured |" in printed
    assert "memory, MiB | under 10 | 12.0 | **missed** |" in printed
    assert "**Other work was using the cores** (multi-model)." in printed
    assert "Not measured: resnet, mobilenet," in printed
    assert page.read_text().count(printed[printed.index("### One more small model") :]) == 1
    assert ("### The small" in printed, "### The small" in page.read_text()) == (True, False)
    assert "throughput ÷ tuned AWS | at least 2.5 | 3.33" in page.read_text()
    assert "## Method" in page.read_text()

    first_panel = ElementTree.parse(page.with_suffix(".svg")).find("{*}g")
    ours, aws, mosec = (float(bar.get("width")) for bar in first_panel.findall("{*}rect"))
    assert (aws / ours, mosec / ours) == pytest.approx((0.3, 1.5), rel=0.01)


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}', '{"format": 1, "samples": {}}'])
def test_a_damaged_result_is_named(tmp_path, capsys, content):
    (tmp_path / "small.json").write_text(content)
    assert main(["--report", f"--results={tmp_path}"]) == 1
    assert "small.json is not a result" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--only=small,tiny", "--servers=", "--rounds=0", "--env=A"])
def test_a_bad_option_is_refused(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([option])
    assert f"argument {option.partition('=')[0]}:" in capsys.readouterr().err
