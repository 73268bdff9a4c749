from dataclasses import replace
from unittest import mock

import pytest

from study.errors import InputError
from study.sca.leakage import AesTarget
from study.sca.planning.experiment import Experiment
from study.sca.planning.space_file import load_space
from study.sca.rows import is_auxiliary
from tests import studies
from tests.builders import row


def run_with(folder, dropout, **options):
    text = f"{studies.TINY_SPACE}[remedies]\ndropout = {dropout}"
    options |= {"models": 1, "epochs": 1, "sizes": (200,), "remedies": "dropout"}
    with mock.patch.object(studies, "TINY_SPACE", text):
        run, _ = studies.tiny_study(folder, "hw", attack_traces=50, **options)
    return {key.variant: row for key, row in run.rows().items() if not is_auxiliary(row)}


def test_one_strength_grows_into_a_list_and_keeps_its_rows(tmp_path):
    first = run_with(tmp_path, 0.3)
    second = run_with(tmp_path, [0.3, 0.1, 0.1])
    third = run_with(tmp_path, [0.1, 0.3, 0.75])
    assert first.items() <= second.items() <= third.items()
    strengths = {"baseline": None, "dropout": 0.3, "dropout@0.1": 0.1, "dropout@0.75": 0.75}
    assert {variant: row["strength"] for variant, row in third.items()} == strengths
    assert len({row["train_loss"] for row in third.values()}) == 4
    assert len(list(tmp_path.glob("run/curves/*/*-dropout@0.*-repeat0-size200.json"))) == 2
    with pytest.raises(InputError, match=r"is \[0.1, 0.3, 0.75\] in.*= \[0.1, 0.2, 0.3, 0.75\]"):
        run_with(tmp_path, [0.2, 0.3])


def test_a_row_without_a_strength_column_is_trained_again_at_its_variants_strength():
    space = replace(load_space("mlp_hw"), strengths={"dropout": (0.1, 0.3)})
    experiment = Experiment(space, AesTarget(space.leakage, 2), None, 50)
    other_byte = row(variant="dropout@0.3+best_epoch", epochs=2) | space.draw_random(0, 0)
    assert "strength" not in other_byte
    assert experiment.configuration_of(other_byte).regularizer.strength == 0.3
