"""`compare`, the exports and the site."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from conftest import make_training
from markdown_it import MarkdownIt

import commbench
from commbench.leaderboard.formats import Table
from commbench.leaderboard.store import board_records, record_path

ENV = "cdl-8x2-v0"
HOSTILE = r"=1+1 <img src=x onerror=a()> | $\x{$ ../_y"


def seed_of(record, seed, factor):
    """The record that another seed would have, if its errors were `factor` times as large."""
    record = record.model_copy(deep=True, update={"codec": "mine"})
    for point in record.points:
        point.per_sample["nmse"] = point.per_sample["nmse"] * factor
        point.nmse_db += 10 * np.log10(factor)
        point.training = make_training(seed)
        point.weights_fingerprint = f"{seed}-{factor}"
    return record


def rows_of(result):
    assert result.status == 0, result.err
    return {(row["codec"], row["bits"]): row for row in csv.DictReader(io.StringIO(result.out))}


def test_seeds_are_grouped_and_paired_with_the_shipped_rows(cli):
    klt = board_records(ENV)["klt"]
    for seed, gap_db in enumerate((1, 2, 3)):
        seed_of(klt, seed, 10 ** (gap_db / 10)).save(f"runs/{seed}.json")
    rows = rows_of(cli("compare", "runs", "runs/0.json", "--format", "csv", "--plot", "figure.pdf"))
    mine, shipped = rows["mine", "144"], rows["klt", "144"]
    assert (mine["seeds"], float(mine["spread"])) == ("3", pytest.approx(1))
    assert float(mine["nmse_db"]) == pytest.approx(klt.at(144).nmse_db + 2, abs=1e-3)
    assert float(shipped["difference"]) == pytest.approx(-2, abs=1e-3)
    # Paired, a constant ratio has no uncertainty over the samples.
    single = rows_of(cli("compare", "runs/1.json", "--format", "csv"))["klt", "144"]
    assert [float(single[f"difference{end}"]) for end in ("_low", "_high")] == pytest.approx([-2, -2], abs=1e-3)
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert r"$\pm$ 1.00 (3)" in cli("compare", "runs", "--format", "latex").out


def test_two_models_from_one_seed_are_not_averaged(cli):
    for name, factor in (("short", 2), ("long", 1.5)):
        seed_of(board_records(ENV)["klt"], 0, factor).save(f"{name}.json")
    rows = rows_of(cli("compare", "short.json", "long.json", "--format", "csv", "--no-shipped"))
    assert {name for name, _ in rows} == {"mine (short)", "mine (long)"}


@pytest.mark.parametrize("change", [{"parameters": 4}, {"weights_fingerprint": "0-2"}])
def test_another_size_or_other_code_round_the_same_weights_gets_its_own_row(cli, change):
    first, second = (seed_of(board_records(ENV)["klt"], seed, 2 + seed) for seed in range(2))
    second.points = [point.model_copy(update=change) for point in second.points]
    first.save("lr0.001")
    second.save("lr0.003")
    rows = rows_of(cli("compare", "lr0.001", "lr0.003", "--format", "csv", "--no-shipped", "--against", "mine"))
    (other,) = [row for (name, bits), row in rows.items() if name == "mine (lr0.003)" and bits == "144"]
    assert float(other["difference"]) == pytest.approx(10 * np.log10(3 / 2), abs=1e-3)


def test_shipped_rows_join_an_unofficial_record_only_on_the_same_samples(cli):
    commbench.evaluate("klt", "cdl-8x2", bits=144, samples=50).save("few.json")
    rows = rows_of(cli("compare", "few.json", "--format", "csv"))
    first = board_records(ENV)["vqvae"].at(144).per_sample["nmse"][:50]
    assert float(rows["vqvae", "144"]["nmse_db"]) == pytest.approx(10 * np.log10(first.mean()), abs=1e-3)
    assert {bits for _, bits in rows} == {"144"}
    other = commbench.load_task("cdl-8x2", settings={"profile": "A", "test_samples": 50})
    commbench.evaluate("klt", other, bits=144).save("other.json")
    assert list(rows_of(cli("compare", "other.json", "--format", "csv"))) == [("klt", "144")]
    assert cli("compare", "few.json", "other.json").out.count("NMSE (dB) on") == 2


def test_a_record_printed_as_json_compares_without_pairing(cli):
    Path("a.json").write_text(cli("evaluate", "--codec", "klt", "--env", "cdl-8x2", "--json").out, encoding="utf-16")
    assert "difference" not in rows_of(cli("compare", "a.json", "--format", "csv"))["vqvae", "576"]
    Path("b.json").write_text("[1]")
    assert [cli("compare", name).status for name in ("b.json", "c.json")] == [2, 2]


def test_markdown_and_latex_keep_text_as_text():
    table = Table("T", ["a", "b"], [[HOSTILE, "1"], ["[x] *a* 5% #1 &lt;\nb", "2"]])
    page = MarkdownIt("commonmark", {"html": True}).enable("table").render(table.markdown())
    assert r"<td>=1+1 &lt;img src=x onerror=a()&gt; | $\x{$ ../_y</td>" in page
    assert "<td>[x] *a* 5% #1 &amp;lt; b</td>" in page
    escaped = r"=1+1 \textless{}img src=x onerror=a()\textgreater{} \textbar{} \$\textbackslash{}x\{\$ ../\_y & 1 \\"
    assert escaped + "\n" + r"{[}x] {*}a{*} 5\% \#1 \&lt; b & 2 \\" in table.latex()


@pytest.fixture
def site(cli):
    record = board_records(ENV)["klt"].model_copy(update={"description": "<script>document.title='x'</script>"})
    record.save(record_path(Path("leaderboards"), ENV, HOSTILE))
    assert cli("leaderboard", "--env", ENV, "--site", "site").status == 0
    return Path("site").resolve()


def test_regenerating_gives_the_same_bytes(cli, site):
    assert cli("leaderboard", "--env", ENV, "--site", "again").status == 0
    first, second = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in (site, Path("again")))
    assert first == second
    assert f"'{HOSTILE}" in {row["codec"] for row in csv.DictReader(io.StringIO(first["cdl-8x2.csv"].decode()))}


def test_every_board_that_is_named_is_written(cli):
    assert cli("leaderboard", "--env", "cdl-8x2", "--env", "awgn-1x1").status == 0
    assert sorted(path.name for path in Path("leaderboards").glob("*.csv")) == ["awgn-1x1.csv", "cdl-8x2.csv"]
    assert "one --env" in cli("leaderboard", "--env", "cdl-8x2", "--env", "awgn-1x1", "--format", "csv").err
