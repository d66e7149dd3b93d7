"""Rebuilding some boards of a site keeps the others on its front page."""

import re

import pytest

from commbench.leaderboard import site
from commbench.leaderboard.store import board_records, record_path

ENV_IDS = ["cdl-8x2-v0", "cost2100-indoor-v0", "mnist-svhn-10k-v0"]


@pytest.fixture
def build_site(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "narrow_figures", lambda board: {})  # They take seconds, and the front page has none.

    def build(env_ids, records_directory="boards", site_directory="site"):
        index_path = site.write_site(env_ids, tmp_path / records_directory, tmp_path / site_directory)
        return index_path.read_text(encoding="utf-8")

    return build


def get_linked_pages(index):
    return sorted(re.findall(r'<a href="([^"]+)\.html">', index))


def test_boards_built_one_at_a_time_give_the_same_front_page(build_site):
    expected = build_site(ENV_IDS, site_directory="whole")
    for env_id in [*reversed(ENV_IDS), ENV_IDS[1]]:
        index = build_site([env_id])
    assert index == expected
    assert get_linked_pages(index) == ["cdl-8x2", "cost2100-indoor", "mnist-svhn-10k"]


def test_only_the_rebuilt_card_changes(build_site, tmp_path):
    records = board_records(ENV_IDS[0])
    records["klt-tree"].save(record_path(tmp_path / "mine", ENV_IDS[0], "a-tied-leader"))
    build_site(ENV_IDS[:1], "mine")
    assert "a-tied-leader" in build_site(ENV_IDS[1:2])
    assert "a-tied-leader" not in build_site(ENV_IDS[:1])


def test_card_of_a_deleted_page_is_dropped(build_site, tmp_path):
    build_site(ENV_IDS[1:2])
    (tmp_path / "site/cost2100-indoor.html").unlink()
    assert get_linked_pages(build_site(ENV_IDS[2:])) == ["mnist-svhn-10k"]


def test_cards_of_release_0_3_1_are_kept(build_site, tmp_path):
    old_index = re.sub(r' data-entry-count="\d+"', "", build_site(ENV_IDS[1:2]))
    (tmp_path / "site/index.html").write_text(old_index, encoding="utf-8")
    assert get_linked_pages(build_site(ENV_IDS[2:])) == ["cost2100-indoor", "mnist-svhn-10k"]
