"""Which simulated device a study without data attacks, and with which protocol."""

import pytest

from study.errors import InputError
from study.records.writer import RunWriter
from study.sca.planning.plan import make_plan
from study.studies import make_request
from tests.studies import on_the_masked_device


@pytest.fixture
def plan(tmp_path):
    def make(space, **options):
        made = make_plan(make_request(space=space, out=tmp_path, first_look="off", **options))
        RunWriter(made.run, made.manifest)
        return made

    return make


@pytest.mark.parametrize(
    ("space", "device", "smallest"),
    [
        ("cnn_id", "bitwise", 200),
        ("mlp_hw,cnn_id", "bitwise", 200),
        ("mlp_id,cnn_hw", "software", 300),
        ("cnn_id,xor_hw", "masked", 12_000),
        ("cnn_hd", "hardware", 12_000),
    ],
)
def test_the_spaces_choose_the_device_and_it_the_protocol(plan, space, device, smallest):
    made = plan(space)
    assert (made.data.simulator["device"], made.settings.sizes[0]) == (device, smallest)


@pytest.mark.parametrize("first", ["mlp_id", "zaid_ascad"])
def test_a_masked_run_keeps_its_device_byte_and_protocol_as_it_grows(plan, first):
    """A run of presets has stored no epochs or models for a search."""
    with on_the_masked_device():
        before = plan(first, byte=5)
    after = plan("cnn_id", sizes=24_000)
    own = {"device": "masked", "byte": 5, "noise": 0.3, "samples": 16, "seed": 0}
    assert after.data.simulator == own and after.data.fingerprint == before.data.fingerprint
    assert (after.settings.models, after.settings.epochs) == (16, 4)
    assert after.settings.sizes == (12_000, 16_000, 20_000, 24_000)
    assert after.data.stored.sets == before.data.stored.sets
    assert after.experiments[0].target.byte == 5


@pytest.mark.parametrize(
    ("first", "then", "options", "message"),
    [
        ("mlp_hw", "mlp_hd", {}, "Run them apart"),
        ("mlp_hd", "mlp_id", {}, "Run them apart"),
        ("mlp_hw", "mlp_id", {"byte": 3}, "--byte is 2 in this run, and is now 3"),
    ],
)
def test_a_run_refuses_a_space_that_its_device_does_not_leak_for(
    plan, first, then, options, message
):
    plan(first)
    with pytest.raises(InputError, match=message):
        plan(then, **options)
