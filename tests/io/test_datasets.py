import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj
from reliability_jax.io._sources import SOURCES, Source

TEXT = b" 1 2.5\n3\t4 \n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A data set on a server of our own, and the path at which it is kept."""
    (tmp_path / "tiny.txt").write_bytes(TEXT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/tiny.txt"
        source = Source("upstream/tiny.txt", url, hashlib.sha256(TEXT).hexdigest(), "x y")
        monkeypatch.setitem(SOURCES, "tiny", source)
        monkeypatch.setenv("RELIABILITY_JAX_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "data" / source.path
        server.shutdown()


def test_a_download_is_kept_and_a_changed_file_is_never_replaced(served, tmp_path):
    assert rj.io.load_dataset("tiny").to_dict("list") == {"x": [1, 3], "y": [2.5, 4]}
    (tmp_path / "tiny.txt").unlink()
    assert rj.io.fetch("tiny") == served
    served.write_text("edited")
    with pytest.raises(OSError, match="wrong checksum"):
        rj.io.fetch("tiny")
    assert served.read_text() == "edited"


@pytest.mark.parametrize("fault", ["absent", "corrupt"])
def test_a_failed_download_says_what_to_put_where(served, tmp_path, fault):
    remote = tmp_path / "tiny.txt"
    remote.unlink() if fault == "absent" else remote.write_text("other")
    with pytest.raises(OSError, match=f"Download {SOURCES['tiny'].url} and save it as {served}"):
        rj.io.fetch("tiny")
    assert not served.exists()


def test_sources_tables_and_splits_match_the_reference_folder(data_folder):
    listed = {
        tuple(line.split()) for line in (data_folder / "registry.txt").read_text().splitlines()
    }
    assert {(s.path, f"sha256:{s.sha256}", s.url) for s in SOURCES.values()} == listed
    with np.load(data_folder / "uci" / "splits.npz") as splits:
        for name in splits:
            table = rj.io.load_dataset(name)
            pd.testing.assert_frame_equal(table, pd.read_csv(data_folder / "uci" / f"{name}.csv"))
            np.testing.assert_array_equal(rj.io.standard_splits(len(table))[1], splits[name])
    for name in ("airfoil", "mauna_loa"):
        wanted = pd.read_csv(data_folder / f"{name}.csv").iloc[:, -2:]
        pd.testing.assert_frame_equal(rj.io.load_dataset(name).iloc[:, -2:], wanted)
