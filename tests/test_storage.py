"""Storage that fails, denies or answers oddly. Only proof of damage may be called damage."""

import errno
import http.server
import io
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import zarr
from support import cli, refusal, run, stored, succeeds

import daskclust as dc
from daskclust.engine.storage import failures, location


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES", (0,) * 4)


@pytest.fixture
def web():
    """It serves the working folder. Tests set how it fails, and which ranges it honours."""
    state = SimpleNamespace(failures=0, status=503, absent=404, ranges="plain")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send_head(self):
            path = Path(self.translate_path(self.path))
            if state.failures or not path.is_file():
                self.send_error(state.status if state.failures else state.absent)
                state.failures = max(state.failures - 1, 0)
                return None
            content = whole = path.read_bytes()
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            is_partial = asked and state.ranges == "plain"
            self.send_response(206 if is_partial else 200)
            if is_partial:
                content = whole[int(asked[1]) : int(asked[2]) + 1]
                self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(whole)}")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return io.BytesIO(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def save(adata, name):
    writers = {"h5ad": adata.write_h5ad, "zarr": adata.write_zarr, "csv": adata.to_df().to_csv}
    writers[name.partition(".")[2]](name)


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr", "in.csv"])
def test_a_busy_server_is_asked_again_and_never_said_to_lack_the_file(web, small, name):
    save(small, name)
    web.failures = 4
    assert list(dc.cluster(f"{web.url}/{name}").labels) == list(dc.cluster(small).labels)
    web.failures = 10**6
    code, _, said = cli("cluster", f"{web.url}/{name}", "-o", "r.zarr")
    assert code == 1 and "keeps failing" in said and "503" in said
    assert not re.search("exist|damaged|Traceback", said)
    web.failures = 0
    assert "does not exist" in refusal("cluster", f"{web.url}/other{name}", "-o", "r.zarr")


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
@pytest.mark.parametrize("status", [503, 429, 403])
@pytest.mark.slow
def test_an_outage_late_in_a_run_keeps_the_finished_work(web, small, monkeypatch, name, status):
    from daskclust.api.calls import clustering

    def then_fail(*arguments, grow=clustering.grow_tree):
        found = grow(*arguments)
        web.failures, web.status = 10**6, status
        return found

    save(small, name)
    command = "cluster", f"{web.url}/{name}", "-o", "r.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(clustering, "grow_tree", then_fail)
        code, _, said = cli(*command)
    assert code != 0 and not re.search("changed|damaged|exist|Traceback", said)
    web.failures = 0
    assert "Continuing" in succeeds(*command)
    assert list(stored("r.zarr").obs["cluster"]) == list(dc.cluster(small).labels)


def test_a_server_that_cannot_be_reached_is_not_said_to_lack_the_file():
    code, _, said = cli("info", "http://127.0.0.1:9/in.h5ad")
    assert code == 1 and "keeps failing" in said


@pytest.mark.parametrize(("absent", "ranges"), [(403, "plain"), (404, "plain"), (404, "none")])
@pytest.mark.parametrize("writer", ["anndata", "convert"])
def test_stores_on_servers_that_deny_absent_keys_or_ignore_ranges(
    web, small, absent, ranges, writer
):
    small.obs["first"] = pd.Categorical(["a"] * 150)  # Zarr leaves out its chunk of zeros.
    if writer == "convert":
        dc.convert(small, "in.zarr")
    else:
        small.write_zarr("in.zarr")
        assert zarr.open_array("in.zarr/X/data").shards
    web.absent, web.ranges = absent, ranges
    opened = dc.open(f"{web.url}/in.zarr")
    assert (opened.X.compute() != small.X).nnz == 0
    assert set(opened.obs["first"]) == {"a"}


def error_of(cloud, status):
    """Return the error that the cloud's own library makes of this reply."""
    if cloud == "s3":
        from botocore.exceptions import ClientError
        from s3fs.errors import translate_boto_error

        codes = {401: "ExpiredToken", 403: "AccessDenied", 404: "NoSuchKey", 429: "SlowDown"}
        reply = {"Error": {"Code": codes.get(status, "ServiceUnavailable"), "Message": "No."}}
        return translate_boto_error(ClientError(reply, "HeadObject"))
    if cloud == "gs":
        from gcsfs.retry import validate_response

        with pytest.raises(Exception) as raised:  # noqa: B017, PT011
            validate_response(status, b'{"error": {"message": "No."}}', "bucket/in.h5ad")
        return raised.value
    from azure.core import exceptions

    kinds = {401: exceptions.ClientAuthenticationError, 404: exceptions.ResourceNotFoundError}
    error = kinds.get(status, exceptions.HttpResponseError)("No.")
    error.status_code = status
    return error


@pytest.mark.parametrize("cloud", ["s3", "gs", "az"])
@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, 2, "Cannot read"),
        (403, 2, "may read it"),
        (404, 2, "does not exist"),
        (429, 1, "keeps failing"),
        (503, 1, "keeps failing"),
    ],
)
def test_each_clouds_errors_mean_the_same(monkeypatch, cloud, status, code, words):
    def info(path):
        raise error_of(cloud, status)

    monkeypatch.setattr(location, "file_system", lambda host: SimpleNamespace(info=info))
    found, _, said = cli("info", f"{cloud}://bucket/in.h5ad")
    assert (found, words in said, "damaged" in said) == (code, True, False), said


@pytest.mark.parametrize("name", ["r.zarr", "r.h5ad"])
def test_a_result_is_the_same_under_other_inode_numbers(clustered, name):
    clustered.write(name)
    result = dc.read_result(name)
    Path(name).rename("elsewhere")
    (shutil.copytree if name.endswith("zarr") else shutil.copy2)("elsewhere", name)
    np.testing.assert_array_equal(result.embedding(), clustered.embedding())
    clustered.write(name, overwrite=True)
    with pytest.raises(dc.InputError, match="replaced"):
        result.embedding()


def test_names_that_differ_only_in_case_both_survive(small):
    small.obs["Cluster"] = small.obs["donor"]
    small.obsm["X_DASKCLUST"] = np.ones((150, 2))
    small.var["Kind"], small.var["kind"] = 1, 2
    small.write_h5ad("in.h5ad")
    run("cluster in.h5ad -o r.zarr")
    assert "'Cluster' as 'Cluster_original'" in run("convert r.zarr -o atlas.zarr")
    atlas, labels = ad.read_zarr("atlas.zarr"), dc.read_result("r.zarr").labels
    assert list(atlas.obs["Cluster_original"]) == list(small.obs["donor"])
    assert list(atlas.obs["cluster"]) == list(labels)
    assert (atlas.obsm["X_DASKCLUST_original"] == 1).all() and set(atlas.var.sum()) == {120, 240}
    paths = [str(path).lower() for path in Path("atlas.zarr").rglob("*")]
    assert len(set(paths)) == len(paths)
    run("convert r.zarr -o atlas.h5ad")
    assert {"Cluster", "cluster"} <= set(stored("atlas.h5ad").obs)
    assert "cannot be" in refusal(
        "label", "r.zarr", "--drop", 1, "--column", "Cluster", "-o", "n.zarr"
    )


def test_a_sheets_column_that_was_renamed_is_still_the_batch(small):
    small.write_h5ad("in.h5ad")
    small.obs[["donor"]].rename(columns={"donor": "Cluster"}).to_csv("sheet.csv")
    run("cluster in.h5ad --obs sheet.csv --batch Cluster -o r.zarr")
    assert "Cluster_original" in run("cluster r.zarr -o again.zarr")
    assert list(stored("again.zarr").obs["Cluster_original"]) == list(small.obs["donor"])


KILLED = """
import os, daskclust as dc
from daskclust.outputs import writer
writer._fill = lambda *_: os._exit(9)
dc.convert("in.h5ad", "out.h5ad")
"""


def test_a_rerun_removes_the_draft_of_a_killed_convert(small):
    small.write_h5ad("in.h5ad")
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == 9
    assert list(Path().glob(".*"))
    dc.convert("in.h5ad", "out.h5ad")
    assert sorted(path.name for path in Path().iterdir()) == ["in.h5ad", "out.h5ad"]


def test_a_full_remote_disk_is_not_tried_again(monkeypatch):
    tries = []

    def pipe_file(path, content):
        tries.append(path)
        raise OSError(errno.ENOSPC, "No space left on device")

    full = SimpleNamespace(async_impl=True, pipe_file=pipe_file)
    monkeypatch.setattr(location, "file_system", lambda host: full)
    with pytest.raises(OSError, match="No space") as raised:
        location.Location.of("s3://bucket/file").write([b"counts"])
    assert (raised.value.errno, len(tries)) == (errno.ENOSPC, 1)
