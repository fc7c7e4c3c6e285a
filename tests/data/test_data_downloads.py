"""Named sets and pretrained weights, served in the Hub's layout by a local server."""

import hashlib
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from saved_forms import write_parquet

from cifarlab.data.load import load_data, reopen
from cifarlab.errors import CifarlabError
from cifarlab.models.backbones import create_backbone

NAMES = ["airplane", "automobile", "bird"]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.faults:
            return self.fail(self.server.faults.pop(0))
        file = self.server.folder / self.path.lstrip("/").replace("/resolve/main", "")
        body = self.server.change(file.read_bytes()) if file.is_file() else b""
        self.send_response(200 if file.is_file() else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", "0" * 40)
        if not file.is_file():
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.end_headers()
        return body

    def fail(self, status):
        """With no status, the connection is dropped."""
        if status:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()
        return b""

    def do_GET(self):
        self.server.downloads += 1
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def point_at(port, monkeypatch):
    address = f"http://127.0.0.1:{port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    # Older clients have their own copy of it.
    monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 60,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setenv("HF_ENDPOINT", address)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert huggingface_hub.hf_hub_url("a/b", "c", endpoint=address).startswith(address)


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.change, server.downloads = tmp_path_factory.mktemp("hub"), bytes, 0
        server.faults = []
        # Wine reports success for a link that it has not made.
        monkeypatch.setattr(
            "huggingface_hub.file_download.are_symlinks_supported", lambda *_, **__: os.name != "nt"
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(server.folder / "cache"))
        monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": id}))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(server.server_port, monkeypatch)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "folder", "columns"),
    [
        ("cifar10", "uoft-cs/cifar10/plain_text", {}),
        ("cifar100", "uoft-cs/cifar100/cifar100", {"label": "fine_label", "coarse_label": 1}),
        ("mnist", "ylecun/mnist/mnist", {"image": "image"}),
        ("fashion-mnist", "zalando-datasets/fashion_mnist/fashion_mnist", {"image": "image"}),
    ],
)
def test_a_named_set_is_downloaded_once(name, folder, columns, hub, splits):
    if "mnist" in name:
        splits = {split: (images[..., 0], labels) for split, (images, labels) in splits.items()}
    write_parquet(hub.folder / "datasets" / folder, splits, NAMES, **columns)
    data = load_data(name)
    assert data.classes == NAMES
    assert data.flip == ("cifar" in name)
    for split, (images, labels) in zip((data.train, data.test), splits.values(), strict=True):
        np.testing.assert_array_equal(split.images.squeeze(), images)
        np.testing.assert_array_equal(split.labels, labels)
    assert load_data(name).fingerprint == reopen(data.source).fingerprint == data.fingerprint
    assert hub.downloads == 2
    assert [path.name for path in Path("data").iterdir()] == [name]


def test_the_class_that_the_hub_misspells_has_its_own_name(hub, splits):
    write_parquet(hub.folder / "datasets/uoft-cs/cifar100/cifar100", splits, ["couch", "cra", "crocodile"])
    assert load_data("cifar100").classes == ["couch", "crab", "crocodile"]


@pytest.mark.parametrize(
    "change", [lambda _: b"<html>Please sign in</html>", lambda body: body[: len(body) // 2]]
)
def test_a_web_page_or_half_a_file_is_never_taken_for_data(change, hub, splits):
    write_parquet(hub.folder / "datasets/uoft-cs/cifar10/plain_text", splits, NAMES)
    hub.change = change
    with pytest.raises(CifarlabError, match="Could not download cifar10.*not the data set"):
        load_data()
    assert not list(Path("data").iterdir())
    hub.change = bytes
    assert len(load_data().train) == 60


def test_no_network_gives_one_message_and_no_other_data(monkeypatch, said, caplog):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        point_at(unanswered.getsockname()[1], monkeypatch)
        with pytest.raises(CifarlabError, match="Could not download cifar10.*x_train.npy.*--data digits"):
            load_data()
    assert not said
    assert "Retrying" not in caplog.text
    assert not Path("data").exists()


def test_a_project_that_cannot_be_written_downloads_into_the_cache(hub, splits, monkeypatch):
    write_parquet(hub.folder / "datasets/uoft-cs/cifar10/plain_text", splits, NAMES)
    Path("data").touch()  # Permissions do not bind root, but nobody can write beneath a file.
    assert load_data("cifar10").fingerprint == load_data("cifar10").fingerprint
    assert hub.downloads == 2
    monkeypatch.setenv("CIFARLAB_CACHE", "data/cache")
    with pytest.raises(CifarlabError, match="cannot be kept.*CIFARLAB_CACHE"):
        load_data("cifar10")


def test_fashions_first_class_is_spelt_right(hub, splits):
    folder = hub.folder / "datasets/zalando-datasets/fashion_mnist/fashion_mnist"
    write_parquet(folder, splits, ["T - shirt / top", "Trouser", "Pullover"])
    assert load_data("fashion-mnist").classes == ["T-shirt/top", "Trouser", "Pullover"]


@pytest.mark.skipif(
    tuple(map(int, huggingface_hub.__version__.split(".")[:2])) < (1, 2), reason="this client never retries"
)
@pytest.mark.parametrize("status", [429, 503, None])
def test_a_busy_server_is_asked_again(status, hub, splits):
    write_parquet(hub.folder / "datasets/uoft-cs/cifar10/plain_text", splits, NAMES)
    hub.faults = [status] * 100
    with pytest.raises(CifarlabError, match=f"Could not download cifar10.*{status or ''}"):
        load_data("cifar10")
    hub.faults = [status] * 3
    assert len(load_data("cifar10").train) == 60


def test_first_downloads_at_once_all_get_the_data(hub, splits):
    write_parquet(hub.folder / "datasets/uoft-cs/cifar10/plain_text", splits, NAMES)
    arrived, others_are_done = threading.Event(), threading.Event()

    def hold_the_first_in_its_second_file(body):
        if hub.downloads == 2 and not arrived.is_set():
            arrived.set()
            others_are_done.wait(20)
        return body

    hub.change = hold_the_first_in_its_second_file
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(load_data, "cifar10")
        assert arrived.wait(20)
        second = load_data("cifar10")
        others_are_done.set()
    assert first.result().fingerprint == second.fingerprint
    assert [path.name for path in Path("data").iterdir()] == ["cifar10"]


def test_weights_that_exist_only_as_a_pickle_load_and_then_need_no_network(hub, monkeypatch):
    name, weights = "test_resnet.r160_in1k", timm.create_model("test_resnet").state_dict()
    (hub.folder / "timm" / name).mkdir(parents=True)
    torch.save(weights, hub.folder / "timm" / name / "pytorch_model.bin")
    for _ in range(2):
        model = create_backbone(name, True, 3, (3, 32, 32), {})
        assert torch.equal(model.state_dict()["conv1.0.weight"], weights["conv1.0.weight"])
        assert "state_dict" not in model.pretrained_cfg
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_a_pickle_that_holds_more_than_weights_is_refused(hub):
    (folder := hub.folder / "timm/test_resnet.r160_in1k").mkdir(parents=True)
    torch.save({"note": SimpleNamespace()}, folder / "pytorch_model.bin")
    with pytest.raises(CifarlabError, match="holds more than weights"):
        create_backbone("test_resnet.r160_in1k", True, 3, (3, 32, 32), {})
