"""The front page's cards, one for each board that has a page in the site."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# The templates escape all text, so these tags occur only as markup. Cards of 0.3.1 and earlier have no entry count.
_SECTION = re.compile(r"<h2>(.*?)</h2>(.*?)(?=<h2>|\Z)", re.DOTALL)
_CARD = re.compile(r'<div class="card" id="([^"]+)"(?: data-entry-count="(\d+)")?>.*?</div>', re.DOTALL)


@dataclass(frozen=True)
class Card:
    """One board's summary on the front page."""

    page_name: str
    section_title: str
    entry_count: int
    markup: str


def read_cards(site_directory: Path) -> list[Card]:
    """Return the cards of an existing front page, without those whose board page has been deleted.

    They are kept as they are, so each agrees with its page even if the records have changed or are elsewhere.
    """
    index_path = site_directory / "index.html"
    if not index_path.is_file():
        return []
    cards = []
    for title, section in _SECTION.findall(index_path.read_text(encoding="utf-8", errors="replace")):
        for match in _CARD.finditer(section):
            page_name = match[1]
            if (site_directory / f"{page_name}.html").is_file():
                cards.append(Card(page_name, html.unescape(title), int(match[2] or 0), match[0]))
    return cards


def group_cards(cards: Iterable[Card]) -> dict[str, list[Card]]:
    """Return the cards by section title in alphabetical order, with each section's largest boards first."""
    sections: dict[str, list[Card]] = {}
    for card in sorted(cards, key=lambda card: (card.section_title, -card.entry_count, card.page_name)):
        sections.setdefault(card.section_title, []).append(card)
    return sections
