import pytest

from commbench import CommbenchError
from commbench.core.catalog import load_environment
from commbench.core.recipe import Recipe, load_recipe


@pytest.mark.parametrize("file_name", ["recipe.toml", "recipe.TOML", "Recipe.toml"])
def test_recipe_is_found_in_any_letter_case(tmp_path, file_name):
    (tmp_path / file_name).write_text("[training]\nsteps = 7")
    assert load_recipe(tmp_path).plan(load_environment("cdl-8x2")).steps == 7


def test_two_recipes_are_refused(tmp_path):
    (tmp_path / "recipe.toml").touch()
    if (tmp_path / "recipe.TOML").exists():
        pytest.skip("the file system ignores letter case")
    (tmp_path / "recipe.TOML").touch()
    with pytest.raises(CommbenchError, match=r"both recipe\.TOML and recipe\.toml"):
        load_recipe(tmp_path)


@pytest.mark.parametrize("table_name", ["mine.toml", "Mine.TOML"])
def test_table_of_an_environment_file_applies_to_it_alone_in_any_letter_case(tmp_path, table_name):
    (tmp_path / "MINE.Toml").write_text('extends = "cdl-8x2"')
    recipe = Recipe(training={"steps": 3}, training_on={table_name: {"steps": 7}})
    assert recipe.plan(load_environment(tmp_path / "MINE.Toml")).steps == 7
    assert recipe.plan(load_environment("cdl-8x2")).steps == 3
