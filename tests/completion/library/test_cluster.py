"""Tests of indexing on a local Dask cluster."""

import os
import socket
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest

from synth import InputError, Library
from synth.completion.library.storage import CATALOG_FILENAME
from synth.imaging.gist import DESCRIPTOR_LENGTH

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def read_descriptors(library):
    descriptors = np.fromfile(library.index / "descriptors-0.u8", np.uint8).reshape(-1, DESCRIPTOR_LENGTH)
    with closing(sqlite3.connect(library.index / CATALOG_FILENAME)) as connection:
        return {path: descriptors[row].tobytes() for row, path in connection.execute("SELECT row, path FROM photos")}


def test_cluster_builds_same_index_after_losing_worker(many_photos, tmp_path):
    distributed = pytest.importorskip("distributed")
    psutil = pytest.importorskip("psutil")

    def kill_one_worker(fraction):
        if fraction and pids_to_kill:
            psutil.Process(pids_to_kill.pop()).kill()

    (many_photos / "text.png").write_text("not a picture")
    local = Library.build(many_photos, tmp_path / "local")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **LOOPBACK) as cluster:
        with cluster.get_client() as client:
            pids_to_kill = list(client.run(os.getpid).values())[:1]
        clustered = Library.build(
            many_photos, tmp_path / "spread", scheduler=cluster.scheduler_address, progress=kill_one_worker
        )
    assert not pids_to_kill
    assert read_descriptors(clustered) == read_descriptors(local)
    assert clustered.skipped == local.skipped


def test_unusable_cluster_raises_input_error(photos, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("synth.completion.library.cluster._WORKER_TIMEOUT_SECONDS", 0.2)
    hide_synth = "import sys; sys.modules['synth'] = None"
    options = {"n_workers": 0, "local_directory": tmp_path, "preload": [hide_synth], **LOOPBACK}
    with distributed.LocalCluster(threads_per_worker=1, **options) as cluster:
        with pytest.raises(InputError, match="has had no worker"):
            Library.build(photos, scheduler=cluster.scheduler_address)
        cluster.scale(1)
        cluster.wait_for_workers(1, timeout=60)
        with pytest.raises(InputError, match=r"no worker .* has this version of synth"):
            Library.build(photos, scheduler=cluster.scheduler_address)
        monkeypatch.setattr("synth.completion.library.cluster._TASK_FUNCTION_NAME", "synth.of_another_version:describe")
        with pytest.raises(InputError, match=r"scheduler at .* needs this version of synth"):
            Library.build(photos, scheduler=cluster.scheduler_address)


def test_unreachable_scheduler_raises_input_error(photos, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("synth.completion.library.cluster._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket, pytest.raises(InputError, match="cannot connect"):
        reserved_socket.bind(("127.0.0.1", 0))  # reserves the port without listening
        Library.build(photos, scheduler=f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}")


def test_missing_dask_error_names_the_extra(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\[cluster\]"):
        Library.build(photos, scheduler="unused")
