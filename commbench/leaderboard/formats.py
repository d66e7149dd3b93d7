"""Tables as CSV, Markdown, LaTeX and terminal text. In each, a user's text stays text."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from commbench.core.console import print_table
from commbench.core.files import find_replaceable_path, write_bytes

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's \\, these two would be read as its arguments.
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
}


def frame_of(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """With its columns in the order of the fullest row, and whole numbers whole even where some are missing."""
    rows = list(rows)
    columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return pd.DataFrame(rows, columns=list(columns)).convert_dtypes()


def _round_for_csv(value: float, decimals: int | None) -> float:
    """Round to `decimals`. By default to six decimals, or to six significant digits if that keeps more."""
    if decimals is not None:
        return round(value, decimals)
    return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")


def csv_bytes(
    frame: pd.DataFrame, decimals: Mapping[str, int] | None = None, exact_columns: Collection[str] = ()
) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula stays text. `exact_columns` are not rounded."""

    def cell(value: Any, column: str = "") -> Any:
        if isinstance(value, str):
            return f"'{value}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value
        if isinstance(value, float) and column not in exact_columns:
            return _round_for_csv(value, (decimals or {}).get(column))
        return value

    cells = {cell(name): [cell(value, name) for value in column.tolist()] for name, column in frame.items()}
    return str(pd.DataFrame(cells, dtype=object).to_csv(index=False, lineterminator="\n")).encode()


def save_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
    """Write a table and return its path. It goes beside a file of that name that has other columns."""
    content = csv_bytes(pd.DataFrame(list(rows), columns=list(header), dtype=object))
    header_line = content.splitlines(keepends=True)[0]
    path = find_replaceable_path(path, lambda existing: existing.read_bytes().startswith(header_line))
    write_bytes(path, content)
    return path


def interval_text(value: float, low: float, high: float, decimals: int) -> str:
    return "{} [{}, {}]".format(*(figure_text(figure, decimals, "+") for figure in (value, low, high)))


def figure_text(value: float, decimals: int, sign: str = "") -> str:
    return f"{value:{sign}.{decimals}f}".replace("-", "−")


def short_count(count: int | None) -> str:
    if pd.isna(count) or count is None:
        return ""
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:  # Or 999,600 would read 1e+03 k.
            return f"{count / size:.3g} {unit}"
    return str(count)


def short_time(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 99.5 else f"{milliseconds:.2g}"


def _one_line(text: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&#!@]|:(?=\S))", r"\\\1", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


@dataclass(frozen=True)
class Table:
    """A column of labels, and then columns of figures."""

    title: str
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, title: str, cells: pd.DataFrame) -> "Table":
        """From a frame of text, whose index is the labels."""
        header = [str(name) for name in (cells.index.name, *cells.columns)]
        return cls(title, header, [list(map(str, row)) for row in cells.fillna("").itertuples()])

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(map(_markdown, row))} |" for row in (self.header, *self.rows))
        rule = "|---|" + "--:|" * (len(self.header) - 1)
        return "\n".join([f"**{_markdown(self.title)}**", "", header, rule, *rows, ""])

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        start = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(self.title)}}}"]
        body = [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\hline", header, r"\hline", *rows]
        return "\n".join([*start, *body, r"\hline", r"\end{tabular}", r"\end{table}", ""])

    def show(self, form: str) -> None:
        """Print it as "table", "md" or "latex"."""
        if form != "table":
            return print(self.markdown() if form == "md" else self.latex())
        print(_one_line(self.title), end="\n\n")
        print_table(self.header, (list(map(_one_line, row)) for row in self.rows), numbers=True)
        print()
