"""Long traces: what cannot fit is refused before a sample is read, and the advice works."""

import re
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from torch import nn

import study
from study import memory
from study.errors import InputError
from study.runner.execution import execute
from study.runner.progress import Observer
from study.sca.networks.configuration import Configuration
from study.sca.planning import estimate
from study.sca.planning.footprint import least_memory
from study.sca.planning.space_file import load_space
from study.sca.records import SideChannelRun
from study.sca.unmasked_device import UnmaskedDevice
from study.studies import make_request, plan_study
from study.traces.preprocessing.without_text import WithoutText
from study.traces.source import TraceGroup
from study.training.host import Host

MB = 10**6
SAMPLES = 2000


@pytest.fixture
def free(monkeypatch):
    """Leaves so many bytes beside the processes."""
    return lambda nbytes: monkeypatch.setattr(
        memory, "_limits", lambda: [memory._PROCESS_BYTES + nbytes]
    )


@pytest.fixture
def unread(monkeypatch):
    def read(*_):
        raise Read

    monkeypatch.setattr(TraceGroup, "blocks", read)


class Read(BaseException):
    """The study went on to the samples."""


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """4.8 MB."""
    path = tmp_path_factory.mktemp("room") / "long.npz"
    np.savez(path, **UnmaskedDevice(samples=SAMPLES, noise=0.5).capture(600))
    return path


def space(folder, neurons):
    """With 1,000 neurons, a model needs 32 MB."""
    path = folder / "wide.toml"
    path.write_text(f'extends = "mlp_hw"\ndense_layers = 1\nneurons = {neurons}\nbatch_size = 50')
    return path


def request(folder, traces, **options):
    usual = {"models": 2, "epochs": 1, "sizes": 400, "remedies": "none", "inline": True}
    return make_request(data=traces, out=folder / "run", **usual | options)


def finished(asked):
    with mock.patch("study.sca.study.build_report"):
        execute(asked, plan_study, Observer())
    return list(SideChannelRun(asked.folder).rows().values())


@pytest.mark.parametrize("dry_run", [False, True])
def test_networks_that_cannot_fit_are_refused_unread(tmp_path, traces, free, unread, dry_run):
    free(20 * MB)
    with pytest.raises(InputError, match=r"2,000 samples, 3 of 3 models of wide.*average=\d"):
        study.run(
            space(tmp_path, 1000),
            traces,
            models=3,
            out=tmp_path / "run",
            inline=True,
            dry_run=dry_run,
        )
    assert not (tmp_path / "run").exists()


def test_the_advice_works(tmp_path, traces, free):
    free(20 * MB)
    options = {"space": space(tmp_path, 1000), "first_look": "off"}
    with pytest.raises(InputError, match=r"All fit on 250 samples.*traces FILE") as refusal:
        plan_study(request(tmp_path, traces, **options))
    average = int(re.search(r"--average (\d+)", str(refusal.value))[1])
    for name, step in {"average": average, "window": "900:1150"}.items():
        rows = finished(request(tmp_path / name, traces, **options, **{name: step}))
        assert [row["status"] for row in rows] == ["ok", "ok"]


def test_what_would_work_is_not_refused(tmp_path, traces, free, unread, monkeypatch):
    free(20 * MB)
    with pytest.raises(Read):
        plan_study(request(tmp_path, traces, space=space(tmp_path, 20)))
    wide = {"space": space(tmp_path, 1000)}
    with pytest.raises(Read):
        plan_study(request(tmp_path, traces, **wide, inline=False, address="auto"))
    card = SimpleNamespace(name="Card", total_memory=50 * MB)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: card)
    with pytest.raises(Read):
        plan_study(request(tmp_path, traces, **wide))
    with pytest.raises(InputError, match="this container"):
        plan_study(request(tmp_path, traces, **wide, gpus_per_training=0))
    card.total_memory = 20 * MB
    with pytest.raises(InputError, match="GB of the Card"):
        plan_study(request(tmp_path, traces, **wide))


def test_a_few_large_models_fail_alone_until_there_is_memory(tmp_path, traces, free):
    file = space(tmp_path, [*range(10, 19), 1000])

    def large(seed):
        draws = (load_space(str(file)).draw_random(seed, model) for model in range(10))
        return [model for model, drawn in enumerate(draws) if drawn["neurons"] == 1000]

    seed = next(seed for seed in range(100) if len(large(seed)) == 1)
    asked = request(tmp_path, traces, space=file, models=10, seed=seed, first_look="off")
    free(20 * MB)
    assert "1 of 10 models" in plan_study(asked).plan.too_large[0]
    failed = [row for row in finished(asked) if row["status"] == "failed"]
    assert [row["model"] for row in failed] == large(seed)
    assert "does not fit into" in failed[0]["error"]
    free(100 * MB)
    assert {row["status"] for row in finished(asked)} == {"ok"}
    free(5 * MB)
    assert plan_study(asked).queue().finished


def test_without_a_space_it_is_refused_only_if_no_choice_fits(tmp_path, traces, free, unread):
    free(10 * MB)
    with pytest.raises(InputError, match="models of mlp_id"):
        plan_study(request(tmp_path, traces, models=50))
    free(200 * MB)
    with pytest.raises(Read):
        plan_study(request(tmp_path, traces, models=50))


def test_a_first_look_that_cannot_fit_is_refused(tmp_path, free, unread):
    path = tmp_path / "few.npz"
    fields = UnmaskedDevice().source(40).profiling.fields
    np.savez(path, traces=np.zeros((40, 50_000), "i1"), **fields)
    options = {"space": space(tmp_path, 10), "sizes": 20}
    free(50 * MB)
    with pytest.raises(InputError, match=r"first look.*8,333 samples, or --average 6\."):
        plan_study(request(tmp_path, path, **options))
    for step in ({"average": 6}, {"window": "0:8333"}, {"first_look": "off"}):
        with pytest.raises(Read):
            plan_study(request(tmp_path, path, **options, **step))


def test_a_users_network_is_counted_without_being_held():
    values = {"network": "custom", "optimizer": "adam", "learning_rate": 1, "batch_size": 10}
    huge = Configuration(values | {"epochs": 1}, custom_network=lambda n, _: nn.Linear(n, n, False))
    assert least_memory(huge, 10**6, 9, 100) == 4 * (4 * 10**12 + 10 * 10**6)


def test_only_a_dry_run_of_long_traces_leaves_the_look_out(tmp_path, traces, monkeypatch):
    monkeypatch.setattr("study.sca.planning.room._LONGEST_QUICK_LOOK", SAMPLES - 1)
    monkeypatch.setattr("study.sca.planning.capture.look_at", mock.Mock(side_effect=Read))
    options = {"space": space(tmp_path, 10)}
    data = plan_study(request(tmp_path, traces, **options, dry_run=True)).plan.data
    assert "leaves out the first look" in data.notes[-1].text
    for other in (options, {"dry_run": True}, options | {"dry_run": True, "window": "1:"}):
        with pytest.raises(Read):
            plan_study(request(tmp_path, traces, **other))


def test_a_large_model_is_timed_on_short_traces_and_scaled_up(tmp_path, traces, monkeypatch):
    """On a clock that runs with the nominal cost of what is really trained."""
    asked = request(tmp_path, traces, space=space(tmp_path, 1000), models=1, first_look="off")
    models, now, shapes = estimate.TimedModels.of(plan_study(asked).plan), [0.0], []
    ((configuration,),) = models.models

    def step(training):
        shapes.append((training._count, training._examples.row_values))
        batches = training._count / configuration.recipe.batch_size
        now[0] += batches * estimate._batch_cost(configuration, shapes[-1][1], 9)
        training._state.is_over = len(shapes) % 3 == 0

    monkeypatch.setattr(estimate.Training, "step", step)
    monkeypatch.setattr(estimate.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(estimate, "_MODEL_BYTES", 10 * MB)
    long = replace(models, samples=10**6)
    assert long.seconds_per_cost(Host()) == pytest.approx(1, rel=0.02)
    assert set(shapes) == {(250, 500)}


def test_a_users_network_that_cannot_fit_is_not_timed(tmp_path, traces, monkeypatch):
    asked = request(tmp_path, traces, space=space(tmp_path, 10), models=1, first_look="off")
    models, timed = estimate.TimedModels.of(plan_study(asked).plan), mock.Mock(return_value=(1, 1))
    values = models.models[0][0].hyperparameters | {"network": "custom"}
    huge = Configuration(values, custom_network=lambda n, *_, **__: nn.Linear(n, n))
    small = Configuration(values, custom_network=lambda n, *_, **__: nn.Linear(n, 9))
    monkeypatch.setattr(estimate.TimedModels, "_time_network", timed)
    replace(models, samples=10**6, models=[[huge], [small]]).seconds_per_cost(Host())
    assert [call.args[0] for call in timed.call_args_list] == [small]


def test_a_texts_leak_is_found_far_into_a_long_trace():
    device = UnmaskedDevice(None, leaking_texts=("plaintext",), noise=0.5, samples=12_000)
    step = WithoutText.seen_in(device.source(300).profiling, "plaintext")
    places = {(at, byte) for byte in range(16) for at in device.places(byte, "plaintext")}
    assert max(places)[0] > 8192 and places <= {(at, byte) for at, byte, *_ in step.leaks}
