from collections import Counter

import pytest

from benchmarks.panel import draws
from study.errors import InputError
from study.records.fingerprints import fingerprint
from study.sca.networks.architecture import Architecture
from study.sca.planning.space_file import load_space
from tests.builders import PAPER_SPACES


@pytest.fixture
def space_from(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return load_space(str(tmp_path / "mine.toml"))

    return load


def test_the_six_spaces_have_the_papers_ranges():
    for name in PAPER_SPACES:
        space = load_space(name)
        assert f"{space.network}_{space.leakage}" == name
        assert space.ranges["batch_size"] == list(range(100, 1001, 100))
        assert space.ranges.get("kernel") == (list(range(4, 21)) if "cnn" in name else None)


def test_the_six_spaces_draw_what_they_always_drew():
    spaces = list(map(load_space, PAPER_SPACES))
    draws = [list(each.draw_random(0, model).items()) for each in spaces for model in range(50)]
    assert fingerprint([[dict(each.ranges) for each in spaces], draws]) == "3329e1de5583ade2"
    assert not any(each.epochs or each.is_one_model for each in spaces)


def test_a_stride_follows_its_window_and_a_layer_may_have_its_own_range(space_from):
    lines = 'conv_stride = "half"\npool_stride = "size"\nkernel_2 = [1, 45]\nconv_stride_3 = [7, 9]'
    space = space_from(f'extends = "cnn_id"\nconv_layers = 3\nfilters_3 = 5\n{lines}')
    draws = [space.draw_random(0, model) for model in range(40)]
    shapes = [Architecture.of(drawn).blocks for drawn in draws]
    assert {(second.kernel, second.stride) for _, second, _ in shapes} == {(1, 1), (45, 22)}
    assert {(third.filters, third.stride) for *_, third in shapes} == {(5, 7), (5, 9)}
    for drawn, (first, *_) in zip(draws, shapes, strict=True):
        assert 4 <= first.kernel <= 20 and first.stride == first.kernel // 2
        assert first.pool_stride == first.pool_size
        # Beside another space's numbers, a word would spoil the table's column.
        assert not {"half", "size"} & set(drawn.values()) and space.drawn_in(drawn) == drawn


def test_a_file_leaves_behind_the_inherited_keys_that_it_replaces_or_cannot_use(space_from):
    space = space_from('extends = "perin_ascad"\nconv_layers = 2\npool_size = 3')
    blocks = Architecture.of(space.draw_random(0, 0)).blocks
    assert [(block.kernel, block.pool_size) for block in blocks] == [(46, 3), (50, 3)]
    assert "weight_decay" not in space_from('extends = "modern_id"\noptimizer = "adam"').ranges
    mixed = space_from('extends = "modern_id"\noptimizer = ["adam", "adamw"]')
    draws = [mixed.draw_random(0, model) for model in range(20)]
    kinds = {(drawn["optimizer"], "weight_decay" in drawn) for drawn in draws}
    assert kinds == {("adam", False), ("adamw", True)}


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
    assert "kernel" not in space.ranges and space.strengths == {"dropout": [0.2], "l2": [1]}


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
        ("models = 10", "Give it as --models"),
        ("epochs = [10, 20]", "epochs cannot be .*valid integer"),
        ("epochs = 0", "epochs cannot be 0"),
        ('lr_schedule = "onecycle"', "lr_schedule cannot be 'onecycle'.*'one_cycle'"),
        ("weight_decay = 0.1", 'needs optimizer = "adamw"'),
        ('optimizer = "adamw"\nweight_decay = -1', "weight_decay cannot be -1"),
        ('optimizer = "adamw"\nweight_decay = 200', "times learning_rate must be below 1"),
        ("input_scaling = true", "input_scaling cannot be True.*'per_trace'"),
        ("input_pool = 0", "input_pool cannot be 0"),
        ("share_features = 2", "'share_features' does not apply"),
        ('network = "xor"', "'share_features' is missing.*xor_id"),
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
        ("[remedies]\ndropout = []", "lists 0 strengths"),
        ("[remedies]\ndropout = [0, 0.5]", "cannot be 0: .*baseline is always trained"),
        ("[remedies]\ndropout = [0.5, 1]", "cannot be 1: .*below 1"),
        ("[remedies]\nl2 = [[0.1], 0.2]", r"cannot be \[0.1\]"),
        ("[remedies]\nl2 = [0.1, nan]", "cannot be nan"),
        ("[remedies]\nrandom_shift = [1, 2.5]", "cannot be 2.5: give a whole number"),
        ("[remedies]\nrandom_shift = { from = 1, to = 3 }", "or a list of them"),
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
        ('extends = "cnn_id"\nkernel_5 = 3', "'kernel_5' needs conv_layers of 5 or more"),
        ('extends = "cnn_id"\nkernel_2 = 0', "kernel_2 cannot be 0"),
        ('extends = "cnn_id"\nconv_stride = [1, "half"]', 'whole numbers, or "half" alone'),
        ('extends = "cnn_id"\npool_stride_1 = "half"', 'whole numbers, or "size" alone'),
    ],
)
def test_a_bad_base_is_named(space_from, text, message):
    with pytest.raises(InputError, match=message):
        space_from(text)
