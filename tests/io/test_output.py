import pytest

import reliability_jax as rj


def test_a_failure_leaves_the_earlier_files_whole(tmp_path):
    def write_one_of_two():
        with rj.io.replacing_files(tmp_path, "a", "b") as (a, _):
            a.write_text("new")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_one_of_two()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_folder_in_the_way_is_refused_on_entry(tmp_path):
    (tmp_path / "b").mkdir()
    with pytest.raises(IsADirectoryError), rj.io.replacing_files(tmp_path, "a", "b"):
        pytest.fail("the work began")
