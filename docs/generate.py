"""Fills the marked tables of the README and the manual from the records, so that they cannot drift.

A block runs from `<!-- generated: NAME ARGUMENT... -->` to `<!-- end -->`, and holds what that function returns.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import commbench
from commbench.core.catalog import load_environment, standard_id
from commbench.core.registry import newest_ids, task_kind
from commbench.harness.intervals import estimate, mean_difference, resampled_means
from commbench.harness.plugins import registered, registered_recipe
from commbench.harness.records import Record
from commbench.leaderboard.board_tables import rows_of
from commbench.leaderboard.formats import figure_text, interval_text, short_count, short_time
from commbench.leaderboard.store import board_records

ROOT = Path(__file__).parent.parent
HEADLINES = {
    "uma-32x4": 114,
    "uma-32x4-rank2": 211,
    "uma-32x4-rank4": 211,
    "uma-temporal-32x4": 114,
    "cdl-mixed-8x2": 576,
    "indoor-32x1": 2_048,
    "rayleigh-2x2": 10,
    "mnist-svhn-10k": 576,
}


@cache
def records(env: str) -> dict[str, Record]:
    return board_records(standard_id(env))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def score(env: str, codec: str, point: float, name: str | None = None) -> str:
    record = records(env)[codec]
    metric = record.setting.metric(name or record.ranked_by)
    assert metric
    return figure_text(record.at(point)[metric.name], metric.decimals)


def headlines() -> str:
    rows = []
    for env, point in HEADLINES.items():
        own = load_environment(env)
        ranked = commbench.load_board(env).query(f"status == 'measured' and {own.axis.name} == {point}").codec
        classical = next(name for name in ranked if registered_recipe(registered()[name]).classical)
        metric = f"{own.metrics[0].label}, {'higher' if own.metrics[0].higher_is_better else 'lower'} is better"
        scores = (f"`{name}` {score(env, name, point)}" for name in (ranked.iloc[0], classical))
        rows.append([f"`{env}`", f"{point:,} {own.axis.unit}", metric, *scores])
    return table(["Board", "Point", "Metric", "Best codec", "Best classical codec"], rows)


def board(env: str) -> str:
    """Every computed row at every point, with how much it was trained."""
    own, lines = load_environment(env), []
    frame = commbench.load_board(env).query("status != 'paper'")
    busiest = frame[frame[own.axis.name] == frame[own.axis.name].mode().max()].codec
    for name in dict.fromkeys([*busiest, *frame.codec]):
        rows = {row[own.axis.name]: row for row in rows_of(frame[frame.codec == name])}
        last, cells = rows[max(rows)], [score(env, name, point) if point in rows else "" for point in own.points]
        seen = short_count(last.get("training_samples") or None)
        unshown = any(row.get("converged", "yes") != "yes" for row in rows.values())
        label = f"`{name}`" + " (reference)" * (last["status"] == "reference")
        time = short_time(last["encode_ms"]) if "encode_ms" in last else ""
        lines.append([label, *cells, seen + " †" * bool(seen and unshown), time])
    points = [f"{point:,g} {own.axis.unit}" for point in own.points]
    return table([f"{own.metrics[0].label} on `{env}`", *points, "Samples seen", "Encode (ms)"], lines)


def metrics(env: str, point: str, *names: str) -> str:
    own, at = load_environment(env), int(point)
    codecs = commbench.load_board(env).query(f"bits == {at}").codec
    labels = [metric.label for metric in map(own.metric, names) if metric]
    return table([f"At {at} bits", *labels], ([f"`{c}`", *(score(env, c, at, n) for n in names)] for c in codecs))


def versus(env: str, ours: str, theirs: str, *pairs: str) -> str:
    """Paired differences between two codecs, at budgets given as OURS:THEIRS."""
    rows, metric = [], load_environment(env).metrics[0]
    for first, second in (map(int, pair.split(":")) for pair in pairs):
        points = records(env)[ours].at(first), records(env)[theirs].at(second)
        means = metric.convert(resampled_means(np.column_stack([one.per_sample[metric.quantity] for one in points])))
        gap = estimate(points[0][metric.name] - points[1][metric.name], means[:, 0] - means[:, 1])
        scores = score(env, ours, first), score(env, theirs, second)
        rows.append([first, scores[0], second, scores[1], interval_text(*gap, metric.decimals)])
    return table([f"`{ours}`, bits", metric.label, f"`{theirs}`, bits", metric.label, "Paired difference"], rows)


def mimo_claims() -> str:
    serial, parallel, vit, diversity, multiplexing = (
        "adjscc-serial",
        "adjscc-parallel",
        "djscc-vit",
        "djscc-alamouti",
        "djscc-mmse",
    )
    two, three = records("rayleigh-2x2"), records("rayleigh-3x2")
    claims = [
        ("Precoding gains at least 1.39 dB", "Serial minus Alamouti", two[serial], two[diversity]),
        ("", "Serial minus multiplexing", two[serial], two[multiplexing]),
        ("", "Parallel minus Alamouti", two[parallel], two[diversity]),
        ("", "Parallel minus multiplexing", two[parallel], two[multiplexing]),
        ("Serial beats parallel", "Serial minus parallel", two[serial], two[parallel]),
        ("Both beat the vision transformer", "Serial minus the transformer", two[serial], two[vit]),
        ("", "Parallel minus the transformer", two[parallel], two[vit]),
        ("A third antenna gains serial 2.10 dB", "3 × 2 minus 2 × 2", three[serial], two[serial]),
        ("It gains parallel 1.35 dB", "3 × 2 minus 2 × 2", three[parallel], two[parallel]),
        ("It helps multiplexing", "3 × 2 minus 2 × 2", three[multiplexing], two[multiplexing]),
        ("It harms diversity", "3 × 2 minus 2 × 2", three[diversity], two[diversity]),
    ]
    snrs = load_environment("rayleigh-2x2").points
    rows = ([claim, what, interval_text(*mean_difference(a, b, snrs), 2)] for claim, what, a, b in claims)
    return table(["The paper's claim", "What we measure", "PSNR difference in dB"], rows)


def table_three() -> str:
    quoted = commbench.load_board("cost2100-indoor").set_index(["codec", "bits"]).nmse_db
    names = ("vqvae", "convcsinet", "shufflecsinet", "csinet")
    rows = [
        [f"`{name}`", 65_536 // bits, figure_text(quoted[name, bits], 2), score("indoor-32x1", name, bits)]
        for name, bits in [("vqvae", 512), *((name, 2_048) for name in names)]
    ]
    rows.append(["`transnet`", 32, "not in it", score("indoor-32x1", "transnet", 2_048)])
    return table(["Codec", "Compression rate", "The paper, NMSE (dB)", "Ours, NMSE (dB)"], rows)


def etype2_sizes() -> str:
    from commbench_baselines.etype2.report import Format

    rows = []
    for rank in range(1, 5):
        formats = (Format.of(commbench.CSISpec((rank, 32, 13), 13, (2, 8, 2)), number) for number in range(1, 9))
        rows.append([f"Bits at rank {rank}", *(found.size if found else "not allowed" for found in formats)])
    return table(["Combination", *"12345678"], rows)


def codecs() -> str:
    rows = []
    for name, entry in registered().items():
        if (recipe := registered_recipe(entry)).envs:
            source = f"[{recipe.citation}]({recipe.link})" if recipe.link else recipe.citation
            rows.append(
                [f"`{name}`", " ".join(f"{part}." for part in (recipe.description, source) if part), recipe.differences]
            )
    return table(["Codec", "What it is", "How it differs from its source"], rows)


def catalogue() -> str:
    sections = []
    for env_id in newest_ids().values():
        own = load_environment(env_id)
        facts = own.about | {"Points": own.describe_points(), "Ranked by": f"`{own.metrics[0].name}`"}
        facts["Kind"] = task_kind(own.task).title
        if "train_samples" in own.fields and "test_samples" in own.fields:
            facts["Splits"] = ", ".join(f"{own.fields[f'{s}_samples']:,} {s}" for s in ("train", "validation", "test"))
        lines = "\n".join(f"- **{term}.** {text.removesuffix('.')}." for term, text in facts.items())
        sections.append(f"### `{env_id}`\n\n{lines}")
    return "\n\n".join(sections)


BLOCKS: list[Callable[..., str]] = [
    *(headlines, board, metrics, versus, mimo_claims, table_three, etype2_sizes, codecs, catalogue)
]


def filled(text: str) -> str:
    def fill(found: re.Match[str]) -> str:
        name, *arguments = found[1].split()
        body = {block.__name__: block for block in BLOCKS}[name](*arguments)
        return f"<!-- generated: {found[1]} -->\n\n{body}\n\n<!-- end -->"

    return re.sub(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
