import dataclasses
import sys

import numpy as np
import pytest

from study.errors import InputError
from study.records.writer import RunWriter
from study.sca.leakage import AesTarget, Leakage
from study.sca.planning.plan import make_plan
from study.sca.simulator import Device, Simulator
from study.studies import make_request
from tests.scripts import ROOT


def save_traces(path, seed=0):
    group = Simulator(Device.MASKED, 2, 0.3, seed=seed).source(1, 1000).attack
    np.savez(path, traces=next(group.blocks()), **group.fields)
    return path


@pytest.fixture
def plan(tmp_path):
    base = {"space": "mlp_hw", "out": tmp_path / "run", "data": save_traces(tmp_path / "a.npz")}

    def make(store=False, **changes):
        made = make_plan(make_request(**base | changes))
        if store:
            RunWriter(made.run, made.manifest)
        return made

    return make


def test_defaults_are_the_papers_fitted_to_the_file(plan):
    made = plan()
    assert (made.settings.models, made.settings.epochs) == (500, 200)
    assert made.settings.sizes == (187, 375, 562, 750)
    assert not made.run.folder.exists()


@pytest.mark.parametrize(("sizes", "start"), [(None, 750), ((100, 600), 600)])
def test_attack_traces_follow_the_profiling_traces(plan, tmp_path, sizes, start):
    split = plan(sizes=sizes).data.measurements
    with np.load(tmp_path / "a.npz") as file:
        assert (next(split.profiling.blocks()) == file["traces"][:start]).all()
        assert (next(split.attack.blocks()) == file["traces"][start:]).all()
        assert (split.attack.fields["plaintext"] == file["plaintext"][start:]).all()


def work(made):
    """Models and epochs, by space."""
    owns = {each.space.name: each.settings(made.settings) for each in made.experiments}
    return {name: (own.models, own.epochs) for name, own in owns.items()}


def test_a_preset_is_one_model_with_its_own_epochs_unless_options_say_otherwise(plan):
    spaces = "mlp_id,zaid_ascad,perin_ascad"
    expected = {"mlp_id": (500, 200), "zaid_ascad": (1, 50), "perin_ascad": (1, 100)}
    assert work(plan(space=spaces)) == expected
    assert work(plan(space=spaces, models=3, epochs=7)) == dict.fromkeys(expected, (3, 7))


def test_a_run_of_presets_keeps_their_settings_and_does_not_impose_them(plan):
    first = plan(store=True, space="zaid_ascad", epochs=7, models=2)
    assert (first.settings.models, first.settings.epochs) == (2, 7)
    assert work(plan(space="zaid_ascad")) == {"zaid_ascad": (2, 7)}
    with pytest.raises(InputError, match="--epochs is 7 in this run, and is now 50"):
        plan(space="zaid_ascad", epochs=50)
    assert work(plan(store=True, space="mlp_id")) == {"mlp_id": (500, 200)}
    assert work(plan(space="zaid_ascad", epochs=7, models=4)) == {"zaid_ascad": (4, 7)}


def test_a_run_refuses_a_changed_recipe(plan, tmp_path):
    (space := tmp_path / "mine.toml").write_text('extends = "zaid_ascad"')
    plan(store=True, space=space)
    space.write_text('extends = "zaid_ascad"\nepochs = 9')
    with pytest.raises(InputError, match="epochs of space mine is 50 in this run, and is now 9"):
        plan(space=space)


def test_an_older_run_of_one_configuration_keeps_its_models(plan, tmp_path):
    lines = 'extends = "mlp_id"\noptimizer = "adam"\nlearning_rate = 0.1\nbatch_size = 9'
    (space := tmp_path / "mine.toml").write_text(f'network = "custom"\n{lines}')
    options = {"space": space, "network": "torch.nn:Linear"}
    first = plan(**options, models=6)
    del first.manifest["spaces"]["mine"]["own_settings"]
    RunWriter(first.run, first.manifest)
    assert work(plan(**options)) == {"mine": (6, 200)}


def test_a_run_grows_but_keeps_its_split_and_screen(plan):
    first = plan(store=True, sizes=(200, 600), epochs=3, models=5)
    second = plan(sizes=(100, 400), models=2, repeats=2, remedies=("l2",))
    assert second.settings == dataclasses.replace(
        first.settings, sizes=(100, 200, 400, 600), repeats=2, remedies=("dropout", "l2", "tweaks")
    )
    assert second.manifest["split"] == first.manifest["split"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epochs": 4}, "--epochs is 200 in this run, and is now 4"),
        ({"seed": 1}, "--seed is 0 in this run, and is now 1"),
        ({"byte": 3}, "--byte is 2 in this run, and is now 3"),
        ({"attack_sets": 1}, "--attack-sets is 2 in this run"),
        ({"attack_traces": 10}, "--attack-traces is 62 in this run"),
        ({"protocol": "paper"}, "--protocol is standard in this run"),
        ({"search": "optuna"}, "--search is random in this run"),
        ({"data": None}, "--data was a.npz"),
        ({"sizes": (800,)}, "split is fixed"),
        ({"labels": f"{ROOT}/examples/labels.py:sbox_bit"}, "--labels differs from what this run"),
    ],
)
def test_an_incomparable_change_is_refused_by_name(plan, changes, message):
    plan(store=True)
    with pytest.raises(InputError, match=message):
        plan(**changes)


def test_data_is_known_by_its_content(plan, tmp_path):
    plan(store=True)
    assert plan(data=save_traces(tmp_path / "renamed.npz")).previous
    with pytest.raises(InputError, match=r"the traces of a\.npz differ"):
        plan(data=save_traces(tmp_path / "a.npz", seed=1))


def test_a_space_may_gain_a_remedy_but_not_change(plan, tmp_path):
    def with_space(text, **changes):
        (tmp_path / "s.toml").write_text(f'extends = "mlp_hw"\n{text}')
        return plan(space=(str(tmp_path / "s.toml"),), **changes)

    with_space("", store=True)
    extended = with_space("[remedies]\nl2 = 0.5", remedies=("l2",))
    assert extended.experiments[0].regularizers(["l2"])["l2"].strength == 0.5
    for text, name in (
        ("neurons = 10", "neurons"),
        ("[remedies]\ndropout = 0.1", "remedies.dropout"),
    ):
        with pytest.raises(InputError, match=f"{name} of space s is"):
            with_space(text)


def test_a_shared_key_is_noticed(plan):
    target = AesTarget(Leakage.ID, 2)
    assert plan().data.measurements.labelled(target).shares_key(750)
    assert not plan(data=None).data.measurements.labelled(target).shares_key(300)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sizes": (1000,)}, "leave none to attack"),
        ({"sizes": (5, 500)}, "too small"),
        ({"remedies": ("dropuot",)}, "Did you mean 'dropout'"),
        ({"prune": True}, "needs --search optuna"),
        ({"space": ("mlp_hw", "mlp_hd"), "data": None}, "Run them apart"),
        ({"space": (f"{ROOT}/examples/gated.toml",)}, "Give --network"),
        ({"network": "nowhere:build"}, "needs a space file"),
        ({"labels": "nowhere:labels"}, "cannot be loaded"),
    ],
)
def test_mistakes_are_named(plan, changes, message):
    with pytest.raises(InputError, match=message):
        plan(**changes)


def test_custom_labels_may_use_another_round_key(plan):
    made = plan(labels=f"{ROOT}/examples/labels.py:decryption_weight")
    target, fields = made.experiments[0].target, made.data.measurements.attack.fields
    assert (target.classes, target.leakage) == (9, "custom")
    assert (target.keyed_bytes(fields) == AesTarget(Leakage.HD, 2).keyed_bytes(fields)).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(fields['plaintext'][:, byte] ^ guess) & 15", "15 wrong guesses the same labels"),
        ("guess / 2", "whole numbers"),
        ("fields['mask']", "raised KeyError"),
        ("guess", "must depend on a plaintext"),
    ],
)
def test_labels_that_could_not_find_a_key_are_refused(plan, tmp_path, body, message):
    (tmp_path / "own.py").write_text(f"def labels(fields, byte, guess):\n    return {body}\n")
    with pytest.raises(InputError, match=message):
        plan(labels=f"{tmp_path}/own.py:labels")


def test_another_cipher_may_have_shorter_blocks(plan, tmp_path):
    with np.load(tmp_path / "a.npz") as file:
        np.savez(
            tmp_path / "b.npz",
            traces=file["traces"],
            plaintext=file["plaintext"][:, :8],
            key=file["key"][0, :10],
        )
    assert (
        plan(data=tmp_path / "b.npz", labels=f"{ROOT}/examples/labels.py:sbox_bit")
        .experiments[0]
        .target.classes
        == 2
    )


def test_a_network_takes_its_neighbours_along_and_may_share_a_file_name(plan, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
    (tmp_path / "a/neighbour.py").write_text((ROOT / "examples/gated_network.py").read_text())
    (tmp_path / "a/own.py").write_text("from neighbour import build")
    (tmp_path / "b/own.py").write_text((ROOT / "examples/labels.py").read_text())
    own = {"network": f"{tmp_path}/a/own.py:build", "labels": f"{tmp_path}/b/own.py:sbox_bit"}
    made = plan(space=(f"{ROOT}/examples/gated.toml",), **own)
    assert sys.modules["neighbour"] in made.modules
