from collections import Counter

import pytest

from benchmarks.panel import draws
from study.errors import InputError
from study.sca.planning.space_file import load_space
from study.space_files import is_robustness_space, shipped_names
from tests.builders import PAPER_SPACES


@pytest.fixture
def space_from(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return load_space(str(tmp_path / "mine.toml"))

    return load


def test_the_six_spaces_have_the_papers_ranges():
    assert [name for name in shipped_names() if not is_robustness_space(name)] == PAPER_SPACES
    for name in PAPER_SPACES:
        space = load_space(name)
        assert f"{space.network}_{space.leakage}" == name
        assert space.ranges["batch_size"] == list(range(100, 1001, 100))
        assert space.ranges.get("kernel") == (list(range(4, 21)) if "cnn" in name else None)


def test_the_benchmarks_panel_is_what_the_spaces_draw():
    drawn = draws(seed=3, per_space=8)
    assert len(drawn) == 32
    assert {name: load_space(name[0]).draw_random(3, name[1]) for name in drawn} == drawn


def test_draws_are_even_and_have_only_their_own_layers():
    space = load_space("cnn_id")
    draws = [space.draw_random(0, model) for model in range(1200)]
    assert all(
        240 < count < 360 for count in Counter(draw["conv_layers"] for draw in draws).values()
    )
    for draw in draws:
        assert sum(name.startswith("kernel_") for name in draw) == draw["conv_layers"]


def test_changing_one_range_moves_no_other_draw(space_from):
    plain, narrow = space_from('extends = "cnn_id"'), space_from('extends = "cnn_id"\nneurons = 7')
    for model in range(20):
        assert narrow.draw_random(1, model) == plain.draw_random(1, model) | {"neurons": 7}
    assert plain.draw_random(1, 0) != plain.draw_random(2, 0)


def test_a_file_extends_its_neighbour_and_may_change_the_network(space_from, tmp_path):
    (tmp_path / "base.toml").write_text('extends = "cnn_hw"\n[remedies]\ndropout = 0.2\nl2 = 0.1')
    space = space_from('extends = "base.toml"\nnetwork = "mlp"\n[remedies]\nl2 = 1')
    assert "kernel" not in space.ranges and space.strengths == {"dropout": 0.2, "l2": 1}


def test_a_file_saved_on_windows_or_typed_loosely_is_the_same_space(space_from):
    clean = space_from('extends = "mlp_id"\nactivation = ["relu", "elu"]\n')
    assert (
        space_from('extends = "mlp_id"\r\nactivation = ["ELU", "ReLU", "elu"]\r\n', "utf-8-sig")
        == clean
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neuron = [10]", "unknown key 'neuron'. Did you mean 'neurons'"),
        ("learning-rate = 0.1", "Did you mean 'learning_rate'"),
        ("epochs = 10", "Give it as --epochs"),
        ('activation = "tanh"', "activation cannot be 'tanh'.*'relu', 'selu' or 'elu'"),
        ("neurons = []", "neurons cannot be"),
        ("neurons = [10.5]", "valid integer"),
        ("neurons = true", "valid integer"),
        ("learning_rate = nan", "learning_rate cannot be nan"),
        ("neurons = { from = 9, to = 1 }", "from <= to"),
        ("neurons = { from = 1, to = 9000000000 }", "at most 10,000 values"),
        ("kernel = 4", "'kernel' does not apply"),
        ('leakage = "hww"', "Did you mean 'hw'"),
        ("[remedies]\ndropuot = 0.1", "Did you mean 'dropout'"),
        ("[remedies]\ndropout = 50", "above 0 and below 1"),
        ("[remedies]\nneurons = 50", "Move it above"),
        ("[custom]\nwidth = 1", 'needs network = "custom"'),
        ('network = "custom"\n[custom]\nge = 1', "needs another name"),
        ('network = "custom"\n[custom]\nwidth = [1, "a"]', "all numbers"),
        ('network = "os:system"', "unknown network"),
        ("neurons = [1", "cannot be read as TOML"),
    ],
)
def test_mistakes_are_named(space_from, line, message):
    with pytest.raises(InputError, match=message):
        space_from(f'extends = "mlp_id"\n{line}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "cnn-id"', "Did you mean 'cnn_id'"),
        ("", "'network' is missing"),
    ],
)
def test_a_bad_base_is_named(space_from, text, message):
    with pytest.raises(InputError, match=message):
        space_from(text)
