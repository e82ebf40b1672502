"""The pod command with everything in a bucket, against an emulator on loopback."""

import contextlib
import shutil
import sys
import tarfile

import gcsfs
import numpy as np
import pytest
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from gcp_storage_emulator.storage import Storage

from data_pipelines.common.json_files import json_items
from data_pipelines.dataset.cache import source_of
from skvg_jax.config import load_config
from tests.commands import DATA, finish, free_port, run, start
from tests.runs import arguments, logged, reference_run, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("buckets")]


def download_with_generation(request, response, storage, download=objects.download):
    """The emulator leaves out a header that TensorStore needs."""
    with contextlib.suppress(NotFound):
        found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = str(found["generation"])
    download(request, response, storage)


@pytest.fixture
def files(monkeypatch):
    """The emulator's files. Variables send every client there, with no credentials."""
    monkeypatch.setattr(objects, "download", download_with_generation)
    server = create_server("127.0.0.1", port := free_port(), in_memory=True, default_bucket="pod")
    server.start()
    address, url = f"127.0.0.1:{port}", f"http://127.0.0.1:{port}"
    variables = {
        **dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), url),
        **dict.fromkeys(("FSSPEC_GS_TOKEN", "FSSPEC_GCS_TOKEN"), "anon"),
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which is gRPC
        # Whatever is meant for another host ends at the emulator too.
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), address),
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    files = gcsfs.core.GCSFileSystem(token="anon", endpoint_url=url, use_listings_cache=False)
    yield files
    server.stop()


def test_two_hosts_train_from_a_bucket_into_it_and_resume_after_a_kill(
    files, tmp_path, monkeypatch
):
    downloaded, get = [], Storage.get_file
    monkeypatch.setattr(
        Storage, "get_file", lambda *a, **k: downloaded.append(a[2]) or get(*a, **k)
    )
    scenes = source_of(load_config("tests/tiny.py").data).location
    files.put(shutil.make_archive(tmp_path / "scenes", "zip", scenes), "pod/scenes.zip")
    command = arguments("kevili", "gs://pod/run", data__cache="gs://pod/cache", fsdp=2)

    cluster = ["--coordinator", f"127.0.0.1:{free_port()}", "--num_processes", 2]
    hosts = [
        start(
            *(*command, "--data", "gs://pod/scenes.zip", *cluster, "--process_id", host),
            variables={"SKVG_CACHE": str(tmp_path / f"disk {host}")},
        )
        for host in (0, 1)
    ]
    wait_until(lambda: files.exists("pod/run/checkpoints/2/commit_success.txt"), hosts[0])
    for host in hosts:
        host.kill()
        finish(host)
    assert any(name.startswith("cache/datasets/") for name in downloaded)
    assert list((tmp_path / "disk 1").glob("datasets/*/complete"))

    alone = start(*command[:-1], "--data", "gs://pod/scenes.zip")  # without fsdp
    table, log = finish(alone)
    assert alone.returncode == 0, log
    assert "Steps 1 to" not in log
    reference, reference_table = reference_run("kevili")
    assert table == reference_table
    entries = json_items(files.cat("pod/run/metrics.jsonl"), "metrics")
    np.testing.assert_allclose(
        [e["loss"] for _, e in entries], logged(reference, "loss"), atol=1e-4
    )
    assert all(map(files.size, files.ls("pod/run/tensorboard")[-1:]))


def test_a_dataset_folder_and_glips_weights_are_read_from_a_bucket(files, tmp_path):
    with tarfile.open(DATA / "version1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for name in ("scenes", "converted"):
        files.put(str(tmp_path / "version1" / name), f"pod/{name}", recursive=True)
    script = """if True:
        import safetensors.numpy, sys
        from data_pipelines.dataset.cache import prepare
        from skvg_jax.config import load_config
        from skvg_jax.models.levilm import pretrained
        config, wanted = load_config("levilm:qk"), safetensors.numpy.load_file(sys.argv[2])
        config.data.source = f"{sys.argv[1]}/scenes"
        config.pretrained.glip = f"{sys.argv[1]}/converted"
        print(prepare(config.data).digest)
        print(sum(x.sum() for x in pretrained(config, wanted).values()))
    """
    weights = tmp_path / "version1/converted/model.safetensors"
    options = {"program": [sys.executable, "-c", script]}
    local, remote = (run("", top, weights, **options) for top in (weights.parents[1], "gs://pod"))
    assert local == remote
