"""The attacks on a masked value, beside the exact likelihood, and in whole studies."""

import json
import shlex

import numpy as np
import pytest
import torch

from study.analysis import verdict_table
from study.attack import load_model
from study.sca.aes import SBOX
from study.sca.first_look import FirstLook
from study.sca.imperfections import Imperfections
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.centred_product import CentredProduct
from study.sca.methods.dataset import Dataset
from study.sca.methods.mixture import Mixture
from study.sca.methods.share_model import ShareMoments
from study.sca.methods.share_templates import ShareTemplates
from study.sca.metrics.attack_sets import AttackSets
from study.sca.networks.second_order import signed_bits
from study.sca.planning.plan import make_plan
from study.sca.planning.plugins import Plugin
from study.sca.simulator import Device, Simulator, flat_capture
from study.studies import make_request
from study.training.examples import BlockArray
from study.training.host import Host
from tests.attack.devices import save
from tests.builders import attack_on
from tests.commands import analyze
from tests.masked_devices import (
    BYTE,
    EQUAL,
    best_information,
    masked_device,
    without_masks,
)
from tests.studies import on_the_masked_device, tiny_study

TARGET = AesTarget(Leakage.ID, BYTE)
UNEQUAL = np.linspace(0.3, 1.7, 8)


def information(method, arrays, masks=(BYTE,)):
    """Profiled on the first 3,000 traces, and measured on the other 1,000."""
    traces, attacked = arrays["traces"], {name: each[3000:] for name, each in arrays.items()}
    data = Dataset(
        BlockArray([traces[:3000]]),
        TARGET.true_labels(arrays)[:3000],
        256,
        BlockArray([traces[3000:]]),
        attack_on(attacked, TARGET, AttackSets(1, 1000, 100, 5)),
        masks=arrays["masks"][:3000, masks],
    )
    return method.run(data, 3000, Host())[0].row["val_pi"]


@pytest.mark.parametrize("is_joint", [True, False])
def test_the_model_is_the_gaussian_summed_over_the_mask(is_joint):
    rng, bits = torch.Generator().manual_seed(0), signed_bits(8).double()
    slopes, mixing = torch.randn(2, 6, 6, generator=rng).double()
    if not is_joint:  # nothing of one share shows in the other's samples
        slopes, mixing = (torch.block_diag(a[:3, :3], a[3:, 3:]) for a in (slopes, mixing))
    noise, centre = mixing @ mixing.T + torch.eye(6), torch.arange(6.0).double()
    total, terms = noise + slopes @ slopes.T / 4, torch.eye(6).double() / 4
    pair = ShareMoments(total, slopes / 4, terms, centre, torch.zeros(6).double()).model(slopes, 0)
    traces = centre + torch.randn(9, 6, generator=rng)
    densities = [
        [
            torch.distributions.MultivariateNormal(
                centre + slopes @ torch.cat([bits[mask], bits[mask ^ label]]), noise
            ).log_prob(traces)
            for mask in range(8)
        ]
        for label in range(8)
    ]
    naive = torch.stack([torch.stack(each).logsumexp(0) for each in densities], 1).log_softmax(1)
    assert (pair.overlap is not None) == is_joint
    assert pair(traces.float()).numpy() == pytest.approx(naive.numpy(), abs=1e-3)


@pytest.mark.parametrize(
    "device",
    [
        {},
        {"noise": 0.1},
        {"places": (20, 20)},
        {"weights": (UNEQUAL, UNEQUAL)},
        {"weights": (EQUAL, -2 * EQUAL)},
    ],
)
def test_templates_and_the_mixture_come_near_the_best_attacker(device):
    arrays = masked_device(**device)
    best = best_information(arrays, slice(3000, None), **device)
    assert 0.9 * best < information(ShareTemplates(), arrays) < 1.05 * best
    assert 0.75 * best < information(Mixture(), arrays) < 1.05 * best


def test_the_mixture_learns_that_masks_are_biased():
    bits = np.random.default_rng(0).random((4000, 16, 8)) < 0.4
    arrays = masked_device(noise=0.2, masks=np.packbits(bits, axis=2)[..., 0])
    assert information(Mixture(), arrays) > 0.9 * information(ShareTemplates(), arrays) > 0.6


def test_the_mixture_takes_each_bit_from_a_pair_of_its_own():
    arrays = masked_device(noise=0.2, weights=(0 * EQUAL,) * 2)
    shares = arrays["masks"][:, [BYTE, BYTE]]
    shares[:, 1] ^= TARGET.true_labels(arrays)
    arrays["traces"][:, 4:36:2] += np.unpackbits(shares, axis=1)
    assert information(Mixture(), arrays) > 6.5


def test_the_centred_product_gains_what_its_signal_to_noise_ratio_gives():
    explained = (2 / 2.25) ** 2 / 8
    gaussian = -np.log2(1 - explained) / 2
    assert information(CentredProduct(), masked_device()) == pytest.approx(gaussian, rel=0.3)


def test_a_second_mask_adds_its_information():
    arrays = masked_device()
    shared = arrays["masks"][:, 0]
    shares = np.stack([shared, shared ^ TARGET.true_labels(arrays)], axis=1)
    arrays["traces"][:, [3, 21]] += np.bitwise_count(shares)
    one, both = (information(ShareTemplates(), arrays, masks) for masks in ([BYTE], [BYTE, 0]))
    assert both > 1.6 * one


@pytest.mark.parametrize("method", [CentredProduct(), Mixture(), ShareTemplates()])
def test_garbage_traces_cost_little(method):
    arrays = masked_device()
    clean = information(method, arrays)
    arrays["traces"][::150] = np.random.default_rng(1).normal(0, 100, (27, 40))
    assert information(method, arrays) > 0.8 * clean


def studied(folder, arrays, **options):
    """The run, its leading verdict, and the masked attacks' rows by their variants."""
    folder.mkdir(exist_ok=True)
    options = {"first_look": "on", "models": 1, "epochs": 1, "sizes": 3000} | options
    run, _ = tiny_study(folder, "id", data=save(folder / "capture.npz", arrays), **options)
    rows = {key.variant: row for key, row in run.all_rows().items() if "shares" in key.space}
    return run, verdict_table(run.folder).iloc[0], rows


def test_no_mask_of_an_attack_trace_is_used_and_the_saved_model_needs_none(tmp_path):
    arrays = masked_device(noise=0.3)
    run, verdict, rows = studied(tmp_path / "known", arrays)
    assert (verdict["target"], verdict["verdict"]) == (f"key byte {BYTE}", "recovered")
    assert verdict["tn"] <= 20 and verdict["studied"]
    assert set(rows) == {"centred_product", "mixture", "share_templates"}
    arrays["masks"][3000:] = 0
    _, _, blind = studied(tmp_path / "blind", arrays)
    assert all(blind[name]["lead"] == row["lead"] for name, row in rows.items())
    model, attacked = load_model(run.folder), {k: v[3000:3040] for k, v in arrays.items()}
    scores = model.predict(attacked["traces"]) - model.log_prior
    assert np.take_along_axis(scores, TARGET.hypotheses(attacked), axis=1).sum(0).argmax() == 0


def test_under_one_key_a_wrong_key_confirms_the_mixture(tmp_path):
    _, verdict, rows = studied(tmp_path, without_masks(masked_device(noise=0.3, one_key=True)))
    assert (verdict["verdict"], verdict["variant"]) == ("recovered", "mixture")
    assert rows["mixture+wrong_key"]["lead"] < 3 < rows["mixture"]["lead"] / 2


@pytest.mark.parametrize("fault", ["jitter", "slip", "late slip"])
def test_a_masked_capture_is_mended_without_its_masks(tmp_path, fault):
    arrays = without_masks(masked_device(8000, 100, places=(40, 70)))
    rng, traces = np.random.default_rng(0), arrays["traces"]
    if fault == "jitter":
        traces += rng.normal(0, 4, 100)
        traces[:] = [np.roll(trace, rng.integers(-8, 9)) for trace in traces]
    else:
        start = 0 if fault == "slip" else 5000
        traces[start:] = np.roll(traces[start:], 1, axis=0)
    data = save(tmp_path / "capture.npz", arrays)
    plan = make_plan(make_request(data=data, out=tmp_path / "run"))
    (leak,) = plan.data.first_look.masked
    assert leak.byte == BYTE and leak.snr > 0.08 and leak.samples[1] - leak.samples[0] == 30
    assert any("slipped" in note.text for note in plan.data.notes) == (fault != "jitter")
    assert plan.experiments[0].name == ("xor_id", BYTE)


@pytest.mark.parametrize("seed", range(3))
def test_masks_that_are_seldom_refreshed_are_no_slip(tmp_path, seed):
    masks = np.random.default_rng(seed).integers(256, size=(80, 16), dtype="u1").repeat(100, axis=0)
    arrays = without_masks(masked_device(8000, noise=0.3, masks=masks, seed=seed))
    plan = make_plan(
        make_request(data=save(tmp_path / "capture.npz", arrays), out=tmp_path / "run")
    )
    assert plan.data.first_look.masked and not plan.data.handling["slips"]


def test_shares_that_jitter_without_a_pattern_are_not_aligned_onto_each_other(tmp_path):
    source = Simulator(Device.MASKED, 2, 0.3, 100).source(6000, 2000)
    run, verdict, rows = studied(
        tmp_path, flat_capture(Imperfections(jitter=10).apply(source)), sizes=6000
    )
    assert FirstLook.stored_in(run.manifest()).preprocessing.is_plain
    assert verdict["tn"] < 35 and rows["mixture"]["tn"] < 70


@pytest.mark.parametrize(("classes", "methods"), [(16, 3), (9, 1)])
def test_labels_of_your_own_may_be_masked(tmp_path, classes, methods):
    def labels(fields, byte, guess):
        outputs = SBOX[fields["plaintext"][:, byte] ^ guess]
        return outputs & 15 if classes == 16 else np.bitwise_count(outputs)

    arrays = masked_device(noise=0.3, weights=(np.arange(8) >= 4,) * 2)
    plugin = Plugin((), labels, str(classes), "labels")
    run, _, _ = studied(tmp_path, arrays, labels=plugin, byte=BYTE)
    own = [row for key, row in run.all_rows().items() if key.space == "look~shares~custom"]
    assert len(own) == methods and all(row["lead"] > 5 for row in own)


def test_the_suggested_command_has_the_shares_windows(tmp_path):
    arrays = without_masks(masked_device(samples=300, places=(50, 220)))
    data = save(tmp_path / "capture.npz", arrays)
    found = json.loads(analyze(f"traces {data} --json --plot {tmp_path}/plot.png"))
    assert [(each["byte"], each["samples"]) for each in found["masked"]] == [(BYTE, [50, 220])]
    assert found["pairs"]["samples"] == 300 < found["pairs"]["complete_up_to"]
    words = shlex.split(found["command"])
    wanted = {"space": "xor_id", "byte": str(BYTE), "window": "40:61,210:231", "models": "12"}
    options = {name: words[words.index(f"--{name}") + 1] for name in wanted}
    assert options == wanted
    plan = make_plan(make_request(data=data, out=tmp_path / "run", **options))
    assert plan.data.first_look.masked[0].places == [[[50, 51]], [[220, 221]]]


def test_the_simulated_device_falls_to_the_few_traces_that_it_allows(tmp_path):
    options = {"sizes": 3000, "attack_sets": 2, "attack_traces": 100, "models": 1, "epochs": 1}
    with on_the_masked_device():
        run, _ = tiny_study(tmp_path, "id", first_look="on", **options)
    verdict = verdict_table(run.folder).iloc[0]
    assert verdict["verdict"] == "recovered" and verdict["tn"] <= 10
    assert "complete up to 4,000 samples" in FirstLook.stored_in(run.manifest()).describe()
    assert tiny_study(tmp_path, "id", first_look="on", **options)[1] == 0


def test_real_leakage_needs_few_traces_with_masks_and_without(real_data, tmp_path):
    arrays = dict(np.load(real_data / "traces/xmega_masked.npz"))
    _, verdict, rows = studied(tmp_path, arrays, sizes=6000)
    assert verdict["verdict"] == "recovered" and verdict["tn"] <= 20
    assert rows["mixture"]["tn"] <= 60 < rows["centred_product"]["tn"] < 300
