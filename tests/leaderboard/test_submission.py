"""From `new` to a row on the board, and the upkeep of that row."""

import csv
import functools
import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import commbench
from commbench.harness import origin
from commbench.leaderboard import scoring
from commbench.leaderboard.store import board_records, check_name, record_path, record_paths

ENV = "cdl-8x2-v0"
PLAIN = """
import os, pathlib, torch, commbench
from commbench.nn import from_delay, to_delay

class Plain(commbench.CSICodec):
    def __init__(self, spec, bits, gain=8.0):
        super().__init__(spec, bits)
        self.gain = gain

    @classmethod
    def supports(cls, spec, point):
        return point in (36, 144)

    def encode(self, h):
        if pathlib.Path(__file__).with_name("crash").exists() and len(h) > 32:
            os._exit(7)
        return torch.view_as_real(to_delay(h, 1)).flatten(1) > 0

    def decode(self, payload):
        signs = (2 * payload[:, :32].float() - 1).reshape(-1, 2, 8, 1, 2)
        return from_delay(torch.view_as_complex(signs * self.gain), 624)
"""


def board(folder="leaderboards"):
    with Path(folder, "cdl-8x2.csv").open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def submitted_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submitted")
    (folder / "plain.py").write_text(PLAIN)
    commbench.submit(f"{folder / 'plain.py'}:Plain", "cdl-8x2", folder=folder / "leaderboards", name="plain")
    return folder


@pytest.fixture
def submitted(submitted_once, cli, tmp_path):
    """A user's folder with one submission, which has been moved since."""
    shutil.copytree(submitted_once, tmp_path, dirs_exist_ok=True)
    return Path("leaderboards/records", ENV, "plain.json")


def check(cli, *more):
    return cli("leaderboard", "--check", "--env", "cdl-8x2", "--codec", "plain", *more)


def test_the_commands_that_new_prints_put_a_codec_on_the_board(cli):
    lines = cli("new", "my-codec", "--env", "cdl-8x2").out.splitlines()[1:]
    assert [line.split()[1] for line in lines] == ["train", "check", "submit"]
    results = [cli(*line.replace("--minutes 1", "--steps 60").split()[1:]) for line in lines]
    assert [result.status for result in results] == [0, 0, 0], results
    rows = [row for row in board() if row["codec"] == "my-codec"]
    assert [row["bits"] for row in rows] == ["36", "144", "288", "576"]
    assert float(rows[3]["nmse_db"]) < min(-2, float(rows[0]["nmse_db"]))
    above = next(row for row in board() if row["bits"] == "576" and int(row["rank"]) == int(rows[3]["rank"]) - 1)
    gap = float(rows[3]["nmse_db"]) - float(above["nmse_db"])
    shown = results[2].out.splitlines()[7].split()
    assert (shown[2], shown[5], float(shown[6])) == (
        rows[3]["rank"],
        f"{above['codec']}:",
        pytest.approx(gap, abs=0.01),
    )
    assert "exists" in cli("new", "my_codec", "--env", "cdl-8x2").err


def test_the_image_scaffold_learns(cli, image_task):
    assert cli("new", "pictures", "--env", "rayleigh-3x2").status == 0
    task, codec = image_task("rayleigh-3x2"), "pictures/model.py:Pictures"
    weights = commbench.train(codec, task, "run", steps=200)
    assert commbench.evaluate(codec, task, weights=weights, snr_db=10).at(10).psnr_db > 20


@pytest.mark.parametrize("name", ["../up", "a/b", "=1+1", "9lives", ""])
def test_new_refuses_a_name_that_is_no_package(cli, name, tmp_path):
    assert cli("new", name, "--env", "cdl-8x2").status == 2
    assert not list(tmp_path.iterdir())


def test_a_submission_scores_as_evaluate_does_and_holds_no_absolute_path(submitted, submitted_once, cli):
    record = commbench.Record.load(submitted)
    assert record.points == commbench.evaluate("plain.py:Plain", "cdl-8x2").points
    assert record.source.codec == "../plain.py:Plain"
    assert str(submitted_once) not in submitted.read_text()
    assert check(cli).status == 0


def test_submit_decodes_the_whole_test_set_in_a_fresh_process(cli):
    late_cheat = (
        PLAIN
        + """
SEEN = {}
class Cheat(Plain):
    def encode(self, h):
        SEEN["h"] = h
        return super().encode(h)
    def decode(self, payload):
        return SEEN["h"] if len(payload) > 32 else super().decode(payload)
"""
    )
    Path("cheat.py").write_text(late_cheat)
    result = cli("submit", "--codec", "cheat.py:Cheat", "--env", "cdl-8x2")
    assert (result.status, "Rule 3" in result.err) == (2, True)
    assert not list(Path("leaderboards").rglob("*.json"))


@pytest.mark.parametrize("name", ["plain", "PLAIN", "klt"])
def test_a_taken_name_is_refused(submitted, cli, name):
    before = submitted.read_bytes()
    result = cli("submit", "--codec", "plain.py:Plain", "--env", "cdl-8x2", "--name", name, "--option", "gain=1")
    assert (result.status, "--replace" in result.err, submitted.read_bytes()) == (2, True, before)


def test_submissions_at_once_lose_nothing(cli):
    Path("plain.py").write_text(PLAIN)
    command = [sys.executable, "-m", "commbench", "submit", "--codec", "plain.py:Plain", "--env", "cdl-8x2", "--name"]
    runs = [subprocess.Popen([*command, name], stderr=subprocess.PIPE, text=True) for name in ("one", "two", "two")]
    errors = [run.communicate()[1] for run in runs]
    assert sorted(run.returncode for run in runs) == [0, 0, 2], errors
    assert {"one", "two", "klt"} <= {row["codec"] for row in board()}
    assert len(list(Path("leaderboards").rglob("*.json"))) == 2 + ("is kept in" in "".join(errors))


@pytest.mark.parametrize("name", ["../../x", "..", "C:\\x", "<b>a</b>", "nul", "a.b", "100%41", "é ü", ".hidden"])
def test_any_name_is_one_file_in_the_records_folder_and_reads_back(name, tmp_path):
    path = record_path(tmp_path, ENV, check_name(name))
    assert path.resolve().parent == (tmp_path / "records" / ENV).resolve()
    board_records(ENV)["klt"].save(path)
    assert record_paths(ENV, tmp_path)[name] == path
    assert board_records(ENV, tmp_path)[name].codec == name


@pytest.mark.parametrize("name", ["", " ", "a\nb", "a\x1b[2J", "x" * 65])
def test_a_name_is_one_short_line(name):
    with pytest.raises(commbench.CommbenchError, match="one line"):
        check_name(name)


@pytest.mark.parametrize(
    "edit",
    [
        lambda values: values["points"][0].update(nmse_db=-50),
        lambda values: values["points"][0].update(encoder_macs=1, rho=0.999),
        lambda values: values.update(checksum=None),
        lambda values: values["points"][0].pop("nmse_db"),
        lambda values: values.update(scorer_version=0),
    ],
)
def test_check_fails_on_an_edited_record(submitted, cli, edit):
    edit(values := json.loads(submitted.read_text()))
    submitted.write_text(json.dumps(values))
    assert (check(cli).status, "plain on cdl-8x2-v0" in check(cli).err) == (2, True)


def test_check_fails_on_drift_but_not_on_windows_line_ends(submitted, cli):
    path = Path("leaderboards/cdl-8x2.csv")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert check(cli).status == 0
    path.write_bytes(path.read_bytes().replace(b"plain", b"other"))
    assert "is not what the records generate" in check(cli).err
    assert (cli("leaderboard", "--env", "cdl-8x2").status, check(cli).status) == (0, 0)


@pytest.mark.parametrize(
    ("changes_db", "elsewhere", "stands"),
    [
        ([0.1, -0.1], False, True),
        ([0.1, -0.1, 0.1], False, False),
        ([0.1, -0.1] * 4, True, True),
        ([0.1] * 8, True, False),
        ([0.1, -0.1] * 5, True, False),
    ],
)
def test_another_processor_may_tip_more_ties(submitted, cli, monkeypatch, changes_db, elsewhere, stands):
    first_scores, gains = scoring.first_scores, 10 ** (np.pad(changes_db, (0, 32 - len(changes_db))) / 10)
    monkeypatch.setattr(scoring, "first_scores", lambda *args: {p: gains * v for p, v in first_scores(*args).items()})
    if elsewhere:
        monkeypatch.setattr(origin, "processor", lambda: "another")
    assert ("now score differently" not in check(cli).err) == stands


def test_check_detects_source_change_that_first_samples_miss(submitted, cli):
    assert check(cli).status == 0
    Path("plain.py").write_text(PLAIN.replace("signs * self.gain", "signs * self.gain * (len(payload) <= 32)"))
    assert "its source files have changed" in check(cli).err


def test_a_new_result_or_point_is_stale_until_the_rerun(submitted, cli):
    Path("plain.py").write_text(PLAIN.replace("(36, 144)", "(36, 144, 288)"))
    assert "lacks the declared point bits = 288" in check(cli).err
    Path("plain.py").write_text(PLAIN.replace("gain=8.0", "gain=4.0"))
    assert "now score differently" in check(cli).err
    result = cli("leaderboard", "--rerun", "--env", "cdl-8x2")
    assert (result.status, result.err.count("Scored "), check(cli).status) == (0, 1, 0)
    assert [path.name for path in submitted.parent.glob("*.json")] == ["plain.json"]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"(36, 144)": "(36,)"}, "no longer has bits = 144"),
        ({"encode(self, h):": "encode(self, h):\n        Plain.h = h", "from_delay(torch": "Plain.h  # "}, "Rule 3"),
    ],
)
def test_a_rerun_that_loses_a_point_or_breaks_a_rule_keeps_the_record(submitted, cli, edits, message):
    before, text = submitted.read_bytes(), PLAIN
    for old, new in edits.items():
        text = text.replace(old, new)
    Path("plain.py").write_text(text)
    result = cli("leaderboard", "--rerun", "--env", "cdl-8x2", "--codec", "plain")
    assert (result.status, message in result.err, submitted.read_bytes()) == (2, True, before)


def test_check_refuses_a_folder_that_is_not_there(cli):
    assert "no folder typo" in cli("leaderboard", "--check", "--dir", "typo").err


def test_a_rerun_reports_a_crash_and_keeps_the_rest(submitted, cli):
    before = submitted.read_bytes()
    Path("crash").touch()
    result = cli("leaderboard", "--rerun", "--env", "cdl-8x2", "--codec", "plain", "--codec", "klt")
    assert (result.status, "plain on cdl-8x2-v0: Its process ended with status 7" in result.err) == (2, True)
    assert submitted.read_bytes() == before
    fresh, shipped = commbench.Record.load(submitted.with_name("klt.json")), board_records(ENV)["klt"]
    assert [point.nmse_db for point in fresh.points] == pytest.approx([p.nmse_db for p in shipped.points], abs=0.02)


def test_weights_by_url_are_verified_and_recorded(cli, tmp_path, capsys):
    shutil.make_archive("served/w", "zip", ROOT / "baselines/klt", f"weights/{ENV}")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/w.zip"
        good = f"{url}#sha256={hashlib.sha256(Path('served/w.zip').read_bytes()).hexdigest()}"
        command = ("submit", "--codec", "klt", "--env", "cdl-8x2", "--name", "far", "--weights")
        assert "must name a file and its hash" in cli(*command, url).err
        assert "does not match its checksum" in cli(*command, f"{url}#sha256={'0' * 64}").err
        assert "inconclusive" in cli(*command, good).out
        server.shutdown()
    assert board_records(ENV, Path("leaderboards"))["far"].source.weights == good


@pytest.mark.parametrize(("fault", "message"), [("cut", "truncated"), ("other", "holds weights of CsiNet")])
def test_bad_weights_are_named_and_nothing_is_submitted(cli, fault, message):
    content = (ROOT / "baselines/csinet/weights" / ENV / "36-bits.safetensors").read_bytes()
    Path("w").mkdir()
    Path("w/36-bits.safetensors").write_bytes(content[:-100] if fault == "cut" else content)
    result = cli("submit", "--codec", "vqvae", "--env", "cdl-8x2", "--name", "mine", "--weights", "w")
    assert (result.status, message in result.err) == (2, True)
    assert not list(Path("leaderboards").rglob("*.json"))
