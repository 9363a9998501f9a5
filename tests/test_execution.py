import asyncio
import contextlib
import errno
import functools
import gc
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import anndata as ad
import fsspec
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import cli, refusal, succeeds

import daskclust as dc
from daskclust.engine.plan import MB, Needs, Resources, local_plan
from daskclust.engine.progress import Reporter
from daskclust.engine.run import Run
from daskclust.engine.storage import failures, location
from daskclust.engine.threads import Threads, threads
from daskclust.engine.workstore import WorkStore
from daskclust.inputs import stored

pytestmark = pytest.mark.slow
SHARP = {"method": "sharp", "block_size": 600, "projections": 5, "log": "always"}


def record_ensembles():
    """Runs on each worker: count the cells that each method's ensemble is given, K times each."""
    from daskclust.analyses.atlas import blocks
    from daskclust.analyses.sharp import passes as sharp
    from daskclust.maths import ensemble

    def wmetac(labelings, *arguments):
        ensemble.seen["cells"] += np.size(labelings)
        return ensemble.wmetac(labelings, *arguments)

    before, ensemble.seen = getattr(ensemble, "seen", None), {"cells": 0}
    blocks.wmetac = sharp.wmetac = wmetac
    return before


@pytest.mark.parametrize("options", [{}, SHARP])
def test_every_cell_of_the_dask_array_goes_through_the_ensemble_on_a_worker(
    client, atlas_path, options
):
    opened = dc.open(atlas_path)
    assert opened.X.numblocks == (3, 1) and isinstance(
        opened.X.blocks[0].compute(), sparse.csr_matrix
    )
    client.run(record_ensembles)
    result = dc.cluster(ad.AnnData(opened.X, opened.obs, opened.var), client=client, **options)
    seen = pd.DataFrame(client.run(record_ensembles)).sum(axis=1)
    # The default method has blocks at each level of its tree.
    assert seen["cells"] == 5 * 2400 if options else seen["cells"] > 2 * 5 * 2400
    assert result.obs.equals(dc.cluster(atlas_path, **options).obs)


def test_workers_memory_and_place_do_not_change_the_result(client, atlas, atlas_path, clustered):
    for data, options in [
        (atlas_path, {"workers": 1}),
        (atlas_path, {"memory": "1GB"}),
        (atlas_path, {"client": client, "output": "r.zarr"}),
        (atlas, {"client": client}),
    ]:
        result = dc.cluster(data, **options)
        assert result.obs.equals(clustered.obs)
        np.testing.assert_array_equal(result.embedding(), clustered.embedding())


def test_every_command_runs_on_a_scheduler_and_leaves_it_clean(client, atlas_path, clustered):
    clustered.write("r.zarr")
    for command in [
        "cluster IN -o s.h5ad --method scec --impute -k 3",
        "genes IN -o g.csv --groupby donor --permutations 9",
        "markers IN -o m.csv --groupby donor",
        "pseudobulk IN -o p.h5ad --groupby donor",
        "convert IN -o c.zarr",
        "oversample IN -o o.zarr --cells 3000",
        "reference IN -o ref.npz --labels cell_type",
        "map IN -o mapped.zarr --reference ref.npz",
        "cut r.zarr -o cut.zarr -k 2",
    ]:
        arguments = [atlas_path if word == "IN" else word for word in command.split()]
        with client.as_current():
            assert "Running on" not in succeeds(*arguments, "--scheduler", client.scheduler.address)
    deadline = time.monotonic() + 10
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        assert time.monotonic() < deadline, "tasks were left on the scheduler"
        time.sleep(0.05)
    assert not list(Path().glob("*.work"))


def test_a_script_without_a_main_guard_gets_a_loopback_cluster(atlas_path, clustered):
    import psutil

    Path("script.py").write_text(
        "import daskclust as dc\nprint('started')\n"
        f"dc.cluster({str(atlas_path)!r}, workers=2, output='r.zarr')\n"
    )
    process = psutil.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True)
    addresses, children = set(), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            children |= set(process.children())
        for own in process, *children:
            with contextlib.suppress(psutil.Error):  # a child may have ended
                addresses |= {s.laddr.ip for s in own.net_connections() if s.status == "LISTEN"}
        time.sleep(0.02)
    assert (process.communicate()[0], process.returncode) == ("started\n", 0)
    assert addresses == {"127.0.0.1"}
    assert len(children) >= 2 and not psutil.wait_procs(children, 10)[1]
    assert list(dc.read_result("r.zarr").labels) == list(clustered.labels)


@pytest.mark.parametrize(
    ("call", "passes"),
    [
        (dc.cluster, 2),
        (functools.partial(dc.cluster, batch=np.arange(2400) % 1000), 2),
        (functools.partial(dc.cluster, method="scec", k=3), 2),
        (functools.partial(dc.heterogeneity, groupby="donor"), 1),
        (functools.partial(dc.heterogeneity, groupby="donor", permutations=50), 2),
        (functools.partial(dc.markers, groupby="donor"), 2),
        (functools.partial(dc.pseudobulk, groupby="donor"), 1),
    ],
)
def test_passes_over_the_input(atlas_path, monkeypatch, call, passes):
    rows, pieces = [], stored.StoredCsr.pieces
    monkeypatch.setattr(
        stored.StoredCsr, "pieces", lambda self, a, b: rows.append(b - a) or pieces(self, a, b)
    )
    call(atlas_path)
    assert sum(rows) == passes * 2400 + 3 * 128  # and the probe of what the values are


def test_the_driver_receives_a_few_bytes_a_cell(monkeypatch):
    received, compute = [], Threads.compute

    def weigh(self, *arguments):
        values = compute(self, *arguments)
        received[-1] += len(pickle.dumps(values))
        return values

    monkeypatch.setattr(Threads, "compute", weigh)
    monkeypatch.setattr(
        Threads, "keep", lambda self, graph, key: compute(self, graph, [key], set(), int)[0]
    )
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 1000)
    for cells in 20_000, 60_000:
        received.append(0)
        dc.simulate(cells, genes=100, types=2).write_h5ad("in.h5ad")
        dc.cluster("in.h5ad", output=f"{cells}.zarr")
    assert (received[1] - received[0]) / 40_000 < 5


@pytest.mark.parametrize("count", [1, 8, 9, 65, 200])
def test_reduction_keeps_the_order(count):
    numbers = list(range(count))
    with threads(4) as scheduler:
        run, items = Run(scheduler, Reporter()), [(n,) for n in numbers]
        assert run.map("each", abs, items) == numbers
        assert run.reduce("all", lambda n: [n], items) == numbers


def test_the_budget_lowers_the_worker_count():
    needs = Needs(driver=500 * MB, task=300 * MB, nonzeros=10**10)
    plans = [local_plan(Resources(16, f"{size}GB"), needs) for size in (1.5, 4, 64)]
    assert [plan.workers for plan in plans] == [2, 6, 16]
    assert plans[0].peak <= 1.5e9 and plans[1].peak <= 4e9


def test_passing_storage_errors_are_retried(atlas_path, clustered, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES", (0,) * 4)
    failed = set()
    for name in "write", "open", "read_ranges":
        real = getattr(location.Local, name)

        def once(self, *arguments, name=name, real=real):
            if (name, self) not in failed and not (name != "write" and len(failed) % 5):
                failed.add((name, self))
                raise OSError(errno.EIO, "Input/output error")
            return real(self, *arguments)

        monkeypatch.setattr(location.Local, name, once)
    assert list(dc.cluster(atlas_path, output="r.zarr", workers=1).labels) == list(clustered.labels)
    assert len(failed) > 20


def test_a_rerun_continues_only_from_the_same_input_and_parameters(atlas, clustered, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupted():
        with monkeypatch.context() as patch:
            patch.setattr("daskclust.analyses.atlas.passes.search_clusters", interrupt)
            assert cli("cluster", "in.h5ad", "-o", "r.zarr", "--overwrite")[0] == 1

    atlas.write_h5ad("in.h5ad")
    interrupted()
    assert not os.path.exists("r.zarr")
    assert "Continuing" not in succeeds("cluster", "in.h5ad", "-o", "r.zarr", "--seed", 1)
    with monkeypatch.context() as patch:
        patch.setattr("daskclust.analyses.atlas.passes.nearest", interrupt)
        assert "Continuing" in succeeds("cluster", "in.h5ad", "-o", "r.zarr", "--overwrite")
    assert list(dc.read_result("r.zarr").labels) == list(clustered.labels)
    interrupted()
    atlas.X = atlas.X[::-1]
    atlas.write_h5ad("in.h5ad")
    assert "Continuing" not in succeeds("cluster", "in.h5ad", "-o", "r.zarr", "--overwrite")


def test_the_work_store_loads_no_code(tmp_path):
    store = WorkStore(location.Location.of(tmp_path))
    store.save("planted", os.getcwd)
    with pytest.raises(FileNotFoundError, match="does not belong"):
        store.load("planted")


def test_a_damaged_checkpoint_costs_one_rerun(atlas_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("daskclust.analyses.atlas.passes.search_clusters", interrupt)
        assert cli("cluster", atlas_path, "-o", "r.zarr")[0] == 1
    next(Path("r.zarr.work").glob("*/done/SurveyBlock*/*")).write_bytes(b"")
    code, _, said = cli("cluster", atlas_path, "-o", "r.zarr")
    assert (code, "is damaged" in said, "Traceback" in said) == (1, True, False)
    assert cli("cluster", atlas_path, "-o", "r.zarr")[0] == 0


@pytest.mark.parametrize(
    "url", ["s3://key:se/cret@bucket/a.zarr", "http://127.0.0.1:9/a.h5ad?sig=cret"]
)
def test_credentials_in_a_url_are_refused_and_not_shown(atlas_path, url):
    for arguments in (
        [url, "-o", "r.zarr"],
        [atlas_path, "-o", url],
        [atlas_path, "-o", "r.zarr", "-k", url],
    ):
        assert "cret" not in refusal("cluster", *arguments)


def test_help_imports_nothing_heavy():
    code = "import sys, daskclust.app.cli as c; c.main(['--help']); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_another_embedding_is_another_run_and_a_gutted_store_is_dropped(small, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    rng = np.random.default_rng(0)
    small.obsm = {name: rng.normal(size=(150, 4)) for name in "AB"}
    small.write_h5ad("in.h5ad")
    command = "cluster", "in.h5ad", "-o", "r.zarr", "--overwrite", "--use-rep"
    with monkeypatch.context() as patch:
        patch.setattr("daskclust.analyses.atlas.passes._LabelBlock", interrupt)
        assert cli(*command, "A")[0] == 1
    assert "Continuing" not in succeeds(*command, "B")
    next(Path().glob("r.zarr.work/*/places/*")).unlink()
    assert [cli(*command, "A")[0] for _ in range(2)] == [1, 0]


def test_the_tree_of_sums_is_the_same_for_any_number_of_threads():
    class Sum(str):
        def __add__(self, other):
            return Sum(f"({self} {other})")

    def tree(count):
        with threads(count) as scheduler:
            return Run(scheduler, Reporter()).reduce("all", Sum, [(n,) for n in range(203)])

    assert tree(1) == tree(3) == tree(40)


def test_tasks_are_named_for_their_stage(atlas_path):
    from dask.callbacks import Callback

    names = set()
    with Callback(pretask=lambda key, *_: names.add(str(key[0]).rpartition("-")[0])):
        dc.cluster(atlas_path)
    assert {"measuring-cells-and-genes", "placing-cells", "labelling-cells"} <= names


def test_an_adaptive_cluster_starts_from_no_workers(atlas_path, clustered):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with Client(cluster, set_as_default=False) as client:
            assert list(dc.cluster(atlas_path, client=client).labels) == list(clustered.labels)


def test_calls_from_inside_every_worker_thread(client, atlas_path, clustered):
    futures = client.map(lambda _: list(dc.cluster(atlas_path).labels), range(2), pure=False)
    assert [future.result(120) for future in futures] == [list(clustered.labels)] * 2


def test_an_asynchronous_client_is_told_what_to_do(client, atlas_path):
    import asyncio

    from distributed import Client

    async def call():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            dc.cluster(atlas_path, client=own)

    with pytest.raises(dc.InputError, match="to_thread"):
        asyncio.run(call())


def test_open_files_serve_as_inputs(atlas, clustered):
    import h5py

    atlas.write_h5ad("in.h5ad")
    with h5py.File("in.h5ad") as file:
        lazy = ad.AnnData(ad.io.sparse_dataset(file["X"]), atlas.obs, atlas.var)
        assert list(dc.cluster(lazy).labels) == list(clustered.labels)
    assert list(dc.cluster(ad.read_h5ad("in.h5ad", backed="r+"), workers=2).labels) == list(
        clustered.labels
    )


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr", "in.csv"])
def test_a_web_server_without_listings_or_ranges(small, name):
    import http.server
    import threading

    pytest.importorskip("aiohttp")

    class Plain(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

    small.write_h5ad("in.h5ad")
    small.write_zarr("in.zarr")
    small.to_df().to_csv("in.csv")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Plain) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        labels = dc.cluster(f"http://127.0.0.1:{server.server_port}/{name}").labels
        server.shutdown()
    assert list(labels) == list(dc.cluster(small).labels)


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    """The URL of a loopback server whose root is the working folder."""
    import asyncssh

    class Anyone(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Anyone,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(tmp_path)),
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    login = {"username": "a", "password": "dummy", "look_for_keys": False, "allow_agent": False}
    monkeypatch.setitem(fsspec.config.conf, "sftp", login)
    yield f"sftp://127.0.0.1:{server.get_port()}"
    loop.call_soon_threadsafe(server.close)


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
def test_input_and_output_over_sftp(sftp, small, name):
    dc.convert(small, name)
    result = dc.cluster(f"{sftp}/{name}", output=f"{sftp}/r.zarr")
    assert list(result.labels) == list(dc.cluster(small).labels)
    assert list(ad.read_zarr("r.zarr").obs["cluster"]) == list(result.labels)


def test_a_compressed_table_over_sftp(sftp, small):
    small.to_df().astype(int).to_csv("in.csv.gz")
    assert (dc.open(f"{sftp}/in.csv.gz").X.compute() != dc.open("in.csv.gz").X.compute()).nnz == 0


def test_an_interrupt_that_lands_in_a_finaliser_still_stops_the_run():
    script = """
import signal, time
from daskclust.app import cli

class Handle:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def work(*_, **__):
    Handle()
    for _ in range(2000):
        time.sleep(0.01)

cli.commands.main = work
cli.program()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.startswith("Interrupted")


def test_results_of_slow_tasks_are_let_go_without_a_collection(client, monkeypatch):
    from dask.task_spec import Task

    from daskclust.engine import cluster

    def slow():
        time.sleep(0.3)
        return np.ones(10)

    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.01)
    key, scheduler = ("slow-result", 0), cluster.Cluster(client, 30)
    gc.disable()
    try:
        held = weakref.ref(scheduler.compute({key: Task(key, slow)}, [key], set(), int)[0])
        for _ in range(300):
            if held() is None and key not in client.who_has():
                break
            time.sleep(0.01)
        assert held() is None and key not in client.who_has()
    finally:
        gc.enable()


def test_lineages_that_draw_cells_give_the_same_after_an_interrupt(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 600)
    dc.simulate(6000, genes=600, types=12).write_h5ad("in.h5ad")
    whole = dc.cluster("in.h5ad", workers=1)
    with monkeypatch.context() as patch:
        patch.setattr("daskclust.analyses.atlas.passes.nearest", interrupt)
        assert cli("cluster", "in.h5ad", "-o", "r.zarr")[0] != 0
    assert list(Path().glob("r.zarr.work/*/branches/*"))
    monkeypatch.setattr("daskclust.analyses.atlas.drawing.grow", interrupt)
    assert "Continuing" in succeeds("cluster", "in.h5ad", "-o", "r.zarr")
    assert dc.read_result("r.zarr").obs.equals(whole.obs)
