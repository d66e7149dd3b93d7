"""A broken plug-in package fails only what needs it, and `list` names it."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

import commbench
from commbench.core import catalog, registry
from commbench.core.notices import say_once
from commbench.leaderboard import figures
from commbench.leaderboard.store import board_ids, entrants

MISSING_IMPORT = "import a_missing_dependency"
CAUSE = "No module named 'a_missing_dependency'"
TASK_KIND = """
from commbench.core.registry import TaskKind
KIND = TaskKind(__name__, "Other", "parts:Schema", "parts:Task", "parts:Env", "parts:VectorEnv", ("parts:DATA",))
"""
CODEC = "import commbench\nclass Codec(commbench.CSICodec): pass"
TASK_ENTRY = "[commbench.tasks]\nother = other:KIND"
CODEC_ENTRY = "[commbench.codecs]\nother = other.model:Codec"
ENVIRONMENT_FILE = {"envs/other-v0.toml": 'task = "other"'}
EVALUATE_ENVIRONMENT = "evaluate --codec klt --env other"
EVALUATE_CODEC = "evaluate --codec other --env cdl-8x2"

# The entry points, the package's files, what `list` calls it, the cause, and a command that needs it.
CASES = {
    "task import": (
        TASK_ENTRY,
        {"__init__.py": MISSING_IMPORT} | ENVIRONMENT_FILE,
        "task 'other'",
        CAUSE,
        EVALUATE_ENVIRONMENT,
    ),
    "task exit": (
        TASK_ENTRY,
        {"__init__.py": "raise SystemExit('no license')"} | ENVIRONMENT_FILE,
        "task 'other'",
        "no license",
        EVALUATE_ENVIRONMENT,
    ),
    "task type": (
        TASK_ENTRY,
        {"__init__.py": "KIND = 3"} | ENVIRONMENT_FILE,
        "task 'other'",
        "must be a TaskKind",
        EVALUATE_ENVIRONMENT,
    ),
    "task part": (
        TASK_ENTRY,
        {"__init__.py": TASK_KIND, "parts.py": MISSING_IMPORT} | ENVIRONMENT_FILE,
        "task 'other'",
        CAUSE,
        "data add other",
    ),
    "environment file": (
        TASK_ENTRY,
        {"__init__.py": TASK_KIND, "envs/Other-v0.TOML": "task = other"},
        "environment 'other-v0'",
        "not valid TOML",
        EVALUATE_ENVIRONMENT,
    ),
    "duplicate environment": (
        TASK_ENTRY,
        {"__init__.py": TASK_KIND, "envs/uma-32x4-v1.toml": ""},
        "environment 'uma-32x4-v1'",
        "more than once",
        "leaderboard --env uma-32x4",
    ),
    "duplicate task": (
        "[commbench.tasks]\ntemporal = other:KIND",
        {"__init__.py": TASK_KIND},
        "task 'temporal'",
        "other:KIND",
        "leaderboard --env uma-temporal-32x4",
    ),
    "codec module": (CODEC_ENTRY, {"model.py": MISSING_IMPORT}, "codec 'other'", CAUSE, EVALUATE_CODEC),
    "codec package": (CODEC_ENTRY, {"__init__.py": "1 / 0"}, "codec 'other'", "ZeroDivisionError", EVALUATE_CODEC),
    "recipe syntax": (
        CODEC_ENTRY,
        {"model.py": CODEC, "recipe.toml": "steps ="},
        "codec 'other'",
        "not valid TOML",
        "leaderboard --rerun --env cdl-8x2 --codec other",
    ),
    "recipe table": (
        CODEC_ENTRY,
        {"model.py": CODEC, "recipe.toml": "[envs.cdl-8x2]\nstep = 1"},
        "codec 'other'",
        "Unknown key 'step'",
        EVALUATE_CODEC,
    ),
    "duplicate codec": (
        "[commbench.codecs]\ntype1 = other.model:Codec",
        {"model.py": CODEC},
        "codec 'type1'",
        "other.model:Codec",
        "evaluate --codec type1 --env uma-32x4",
    ),
    "study import": (
        "[commbench.studies]\nother = other:run",
        {"__init__.py": MISSING_IMPORT},
        "study 'other'",
        CAUSE,
        "study other --out figures",
    ),
    "duplicate study": (
        "[commbench.studies]\ntemporal = other:run",
        {},
        "study 'temporal'",
        "other:run",
        "study temporal --out figures",
    ),
}


def write_distribution(directory, entry_points, files):
    contents = {f"other/{name}": text for name, text in ({"__init__.py": ""} | files).items()}
    contents["other-1.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: other\nVersion: 1.0\n"
    contents["other-1.0.dist-info/entry_points.txt"] = entry_points
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def clear_plug_in_caches():
    for function in (registry._installed, registry._load_task_kind, registry.standard_files, say_once):
        function.cache_clear()
    catalog.standard_environment.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "other"]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def working_state():
    """What commbench finds with no broken plug-in."""
    return entrants("cdl-8x2-v0"), commbench.load_codec("klt", "cdl-8x2", 36)


@pytest.fixture(params=CASES)
def broken_plug_in(request, tmp_path, monkeypatch, working_state):
    entry_points, files, *expected = CASES[request.param]
    write_distribution(tmp_path / "site", entry_points, files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    clear_plug_in_caches()
    yield expected
    clear_plug_in_caches()


def test_list_names_the_plug_in_and_the_cause(cli, broken_plug_in):
    label, cause, _ = broken_plug_in
    result = cli("list")
    assert result.status == 0 and "cdl-8x2-v0" in result.out and "vqvae" in result.out
    assert cause in next(line for line in result.out.splitlines() if line.startswith(f"Broken {label}: "))


def test_command_that_needs_the_plug_in_fails_with_the_cause(cli, broken_plug_in):
    _, cause, command = broken_plug_in
    result = cli(*command.split())
    assert result.status == 2 and cause in result.err


def test_unrelated_calls_work(cli, broken_plug_in, working_state):
    expected_entrants, codec = working_state
    assert "cifar10" in cli("data", "list").out
    assert "vqvae-rates" in cli("study", "--help").out
    assert entrants("cdl-8x2-v0") == expected_entrants
    assert "cdl-8x2-v0" in [catalog.load_environment(env_id).id for env_id in board_ids()]
    assert "klt" in figures._registered_colours.__wrapped__()
    assert commbench.CodecAgent(codec).codec.bits == 36


def test_list_reports_nothing_about_shipped_plug_ins(cli):
    assert "Broken" not in cli("list").out


def run_python(program, *directories):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, directories))}
    return subprocess.run([sys.executable, "-B", "-c", program], env=variables, capture_output=True, text=True)


def test_import_works_and_gymnasium_make_raises_the_cause(tmp_path):
    write_distribution(tmp_path, *CASES["task import"][:2])
    result = run_python(
        "import commbench, gymnasium; print('imported'); gymnasium.make('commbench/other-v0')", tmp_path
    )
    assert result.stdout == "imported\n"
    assert CAUSE in result.stderr.splitlines()[-1]


def test_task_package_may_be_imported_before_commbench(tmp_path):
    write_distribution(tmp_path, "[commbench.tasks]\ngauss-markov = markov_task:KIND", {})
    program = """
import markov_task, gymnasium
from commbench.core.catalog import load_environment
print(load_environment("gauss-markov").length, gymnasium.spec("commbench/gauss-markov-v0").name)"""
    result = run_python(program, tmp_path, ROOT / "examples/gauss_markov")
    assert result.stdout == "32 gauss-markov\n", result.stderr
