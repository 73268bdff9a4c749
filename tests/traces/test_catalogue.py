"""Against a server on loopback. The real addresses are never contacted."""

import dataclasses
import functools
import http.server
import threading
import zipfile
from types import SimpleNamespace

import h5py
import numpy as np
import pooch
import pytest

from study.errors import InputError
from study.sca.aes import INVERSE_SBOX, encrypt, round_keys
from study.sca.leakage import AesTarget, Leakage
from study.sca.planning.plan import make_plan
from study.sca.simulator import Device, Simulator
from study.studies import make_request
from study.traces.catalogue import CATALOGUE, fetch
from study.traces.formats import hdf5


@pytest.fixture
def server(tmp_path, monkeypatch):
    served, requests = tmp_path / "served", []
    served.mkdir()
    simulated = Simulator(Device.HARDWARE, 11, 1.0).source(450, 150)
    hdf5.write(
        served / "set.h5",
        simulated,
        lambda group: AesTarget(Leakage.HD, 11).true_labels(group.fields),
    )

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    def publish(name, file="set.h5", **changes):
        local = {
            "address": f"http://127.0.0.1:{httpd.server_port}/{file}",
            "sha256": pooch.file_hash(str(served / "set.h5")),
        }
        monkeypatch.setitem(
            CATALOGUE, name, dataclasses.replace(CATALOGUE[name], **local | changes)
        )
        return CATALOGUE[name]

    monkeypatch.setenv("STUDY_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=served)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(publish=publish, requests=requests, served=served, httpd=httpd)
        httpd.shutdown()


MASTER = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
LAST_ROUND = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)
STORED_KEYS = {"master": MASTER, "last round": LAST_ROUND, "blank": 0 * MASTER, "none": None}
BOTH_TEXTS = ("plaintext", "ciphertext")


def publish_aes_hd(server, stored_key, texts=BOTH_TEXTS, device_key=MASTER):
    """In the publisher's layout, which has no labels."""
    rng = np.random.default_rng(0)
    with h5py.File(server.served / "set.h5", "w") as file:
        for group, count in (("Profiling_traces", 450), ("Attack_traces", 150)):
            plaintext = rng.integers(256, size=(count, 16), dtype=np.uint8)
            both = {"plaintext": plaintext, "ciphertext": encrypt(plaintext, device_key)}
            fields = {name: both[name] for name in texts}
            fields |= {} if stored_key is None else {"key": stored_key}
            metadata = np.empty(count, [(name, np.uint8, 16) for name in fields])
            for name, values in fields.items():
                metadata[name] = values
            file[f"{group}/metadata"] = metadata
            file[f"{group}/traces"] = rng.normal(size=(count, 10))
    server.publish("aes_hd", profiling=400, sizes=(200, 400))


def plan_aes_hd(folder, **reading):
    return make_plan(make_request(space="mlp_hd", out=folder / "run", data="aes_hd", **reading))


def assert_labelled_by(plan, last_round_key):
    for group in (plan.data.measurements.profiling, plan.data.measurements.attack):
        ciphertext = group.fields["ciphertext"]
        flipped = INVERSE_SBOX[ciphertext[:, 11] ^ last_round_key[11]] ^ ciphertext[:, 7]
        labels = plan.experiments[0].target.true_labels(group.fields)
        assert labels.tolist() == np.bitwise_count(flipped).tolist()


@pytest.mark.parametrize("texts", [BOTH_TEXTS, ("ciphertext",)], ids=["both", "ciphertexts"])
@pytest.mark.parametrize("stored", STORED_KEYS)
def test_aes_hd_is_labelled_by_the_publishers_key(server, tmp_path, stored, texts):
    publish_aes_hd(server, STORED_KEYS[stored], texts)
    plan = plan_aes_hd(tmp_path)
    assert_labelled_by(plan, LAST_ROUND)
    assert any("cannot be verified" in note.text for note in plan.data.notes) == (
        texts != BOTH_TEXTS
    )


@pytest.mark.parametrize("stored_key", [MASTER, MASTER[::-1], None])
def test_texts_that_contradict_the_publishers_key_are_refused(server, tmp_path, stored_key):
    publish_aes_hd(server, stored_key, device_key=MASTER[::-1])
    with pytest.raises(InputError, match=r"aes_hd_ext\.h5.* not AES-128 .* publisher's key, 2b7e"):
        plan_aes_hd(tmp_path)
    assert_labelled_by(
        plan_aes_hd(tmp_path, field={"plaintext": "none", "key": "none"}), LAST_ROUND
    )


def test_a_third_key_needs_the_users_word_where_texts_cannot_decide(server, tmp_path):
    other = MASTER[::-1]
    publish_aes_hd(server, other, ("ciphertext",))
    with pytest.raises(InputError, match=r"neither the publisher's.*--field key=none"):
        plan_aes_hd(tmp_path)
    assert_labelled_by(plan_aes_hd(tmp_path, field={"key": "none"}), LAST_ROUND)
    own = {"field": {"key": "none"}, "key": other.tobytes(), "attack_key": other.tobytes()}
    assert_labelled_by(plan_aes_hd(tmp_path, **own), round_keys(other)[-1])


def test_a_data_set_is_downloaded_once_and_split_as_in_the_paper(server, tmp_path):
    publish_aes_hd(server, STORED_KEYS["master"])
    for _ in range(2):
        plan = plan_aes_hd(tmp_path)
    split = plan.data.measurements
    assert server.requests == ["/set.h5"]
    assert (plan.settings.sizes, split.attack.count, plan.experiments[0].target.byte) == (
        (200, 400),
        200,
        11,
    )
    assert sum(map(len, split.attack.blocks())) == 200


def test_a_file_is_taken_out_of_its_archive(server):
    with zipfile.ZipFile(server.served / "all.zip", "w") as archive:
        archive.write(server.served / "set.h5", "ASCAD_data/ASCAD_databases/ASCAD.h5")
    path = fetch(
        server.publish(
            "ascad_fixed", "all.zip", zip_sha256=pooch.file_hash(str(server.served / "all.zip"))
        )
    )
    assert path.read_bytes() == (server.served / "set.h5").read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_a_wrong_file_is_neither_used_nor_overwritten(server, tmp_path):
    with pytest.raises(InputError, match="another SHA-256"):
        fetch(server.publish("ascad_variable", sha256="0" * 64))
    assert not list((tmp_path / "cache").iterdir())
    (tmp_path / "cache/ascad-variable.h5").write_text("mine")
    with pytest.raises(InputError, match="not the published file"):
        fetch(server.publish("ascad_variable"))
    assert (tmp_path / "cache/ascad-variable.h5").read_text() == "mine"


def test_offline_the_message_gives_the_address_and_the_place(server, tmp_path):
    dataset = server.publish("ascad_variable")
    server.httpd.shutdown()
    server.httpd.server_close()
    with pytest.raises(
        InputError, match=f"Fetch {dataset.address} .* at {tmp_path}/cache/ascad-variable.h5"
    ):
        fetch(dataset)


def test_a_misspelt_name_gets_the_nearest(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'ascad_variable'"):
        make_plan(make_request(space="mlp_hw", out=tmp_path / "run", data="ascad_variabel"))
