"""The boards as a static site, which needs no server and loads nothing from elsewhere."""

import io
from pathlib import Path

import jinja2

from commbench.core.files import require_replaceable, write_bytes
from commbench.core.registry import task_kind
from commbench.leaderboard.board_figures import narrow_figures
from commbench.leaderboard.boards import BOARD_MARK, csv_name, make_board
from commbench.leaderboard.figures import write_figure
from commbench.leaderboard.site.cards import Card, group_cards, read_cards
from commbench.leaderboard.site.pages import BoardPage
from commbench.leaderboard.store import board_records

_MARKS = {".html": rb"<title>commbench ", ".csv": BOARD_MARK, ".svg": rb"commbench"}


def write_site(env_ids: list[str], folder: Path, site: Path) -> Path:
    """Write each board's page, figures and CSV, and an `index.html` that also keeps the site's other boards."""
    loader = jinja2.PackageLoader(__name__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    files = {}
    cards = []
    for env_id in env_ids:
        records = board_records(env_id, folder)
        if board := make_board(env_id, records.values()):
            page, figures = BoardPage(board, records), []
            for name, figure in narrow_figures(board).items():
                write_figure(figure, stream := io.BytesIO(), "svg")
                figures.append(f"{page.name}-{name}.svg")
                files[figures[-1]] = stream.getvalue()
            files[csv_name(env_id)] = board.csv()
            files[f"{page.name}.html"] = (
                templates.get_template("board.jinja").render(page=page, figures=figures).encode()
            )
            section_title = task_kind(board.environment.task).title
            markup = templates.get_template("card.jinja").render(page=page)
            cards.append(Card(page.name, section_title, len(page.entries), markup))
    rebuilt_names = {Path(csv_name(env_id)).stem for env_id in env_ids}
    cards += [card for card in read_cards(site) if card.page_name not in rebuilt_names]
    files["index.html"] = templates.get_template("index.jinja").render(sections=group_cards(cards)).encode()
    for name in files:
        require_replaceable(site / name, _MARKS[Path(name).suffix], "commbench's", "Choose another --site")
    for name, content in files.items():
        write_bytes(site / name, content)
    return site / "index.html"
