"""Against a server on loopback. The real addresses are never contacted."""

import dataclasses
import functools
import http.server
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pooch
import pytest

from study.errors import InputError
from study.protocol.plan import make_plan
from study.protocol.request import StudyRequest
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator
from study.traces import hdf5
from study.traces.catalogue import CATALOGUE, fetch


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


def test_a_data_set_is_downloaded_once_and_split_as_in_the_paper(server, tmp_path):
    server.publish("aes_hd", profiling=400, sizes=(200, 400))
    for _ in range(2):
        plan = make_plan(StudyRequest(("mlp_hd",), tmp_path / "run", Path("aes_hd")))
    split = plan.data.measurements
    assert server.requests == ["/set.h5"]
    assert (plan.settings.sizes, split.attack.count, plan.subjects[0].target.byte) == (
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
        make_plan(StudyRequest(("mlp_hw",), tmp_path / "run", Path("ascad_variabel")))
