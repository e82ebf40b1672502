"""The cache, atomic writes, limits, downloads and progress, when things go wrong."""

import contextlib
import http.server
import io
import logging
import os
import sys
import threading
import time
import zipfile

import pytest
import spacy
from etils import epath

from data_pipelines.common import progress
from data_pipelines.common.storage import build_once, read_file, replace_text
from data_pipelines.errors import UserError
from data_pipelines.linguistics import parser
from tests.commands import refusal, start


def test_a_cache_that_cannot_be_written_names_the_variable(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(UserError, match="SKVG_CACHE"),
        build_once(epath.Path(tmp_path / "file/a/b")),
    ):
        pass


def test_any_build_removes_what_killed_ones_left_and_spares_those_under_way(tmp_path):
    folder = epath.Path(tmp_path)
    (folder / "killed").mkdir()
    (folder / "killed.lock").touch()
    with build_once(folder / "first"), build_once(folder / "second"):
        assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"first", "second"}


def test_a_write_that_fails_leaves_the_old_file_and_a_link_stays_a_link(tmp_path):
    def lines():
        yield "half"
        raise OSError

    (tmp_path / "link").symlink_to("file")
    replace_text(tmp_path / "link", ["old"])
    with pytest.raises(OSError):
        replace_text(tmp_path / "link", lines())
    assert (tmp_path / "file").read_text() == "old" and (tmp_path / "link").is_symlink()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "big").touch()
    os.truncate(tmp_path / "big", 10**11)
    with pytest.raises(OSError, match="big is over the limit of 500 MB"):
        read_file(tmp_path / "big")


def test_long_work_logs_lines_even_while_nothing_advances(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    with caplog.at_level(logging.INFO), progress.progress("Counting", 9, 4):
        for _ in range(1000):
            if len(caplog.messages) < 2:
                time.sleep(0.01)
    assert len(caplog.messages) >= 2
    assert all("Counting" in line and "4/9" in line for line in caplog.messages)


@contextlib.contextmanager
def serving(body, length):
    """On loopback. It claims `length` bytes, and hangs up after `body`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for key, value in {
                "Content-Length": length,
                "ETag": "a",
                "X-Repo-Commit": "b" * 40,
            }.items():
                self.send_header(key, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def program(statement):
    code = (
        f"from data_pipelines.common import command, hub; command.run_command(lambda: {statement})"
    )
    return [sys.executable, "-c", code]


@pytest.mark.slow
def test_a_download_that_breaks_off_gets_one_message(tmp_path, monkeypatch):
    with serving(b"", 1000) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        message = refusal(None, program=program("hub.model_file('a/b', 'model.safetensors')"))
    assert "could not be fetched" in message


def test_spacys_model_is_fetched_without_pip_and_a_broken_download_is_named(tmp_path, monkeypatch):
    model, wheel = spacy.util.get_package_path("en_core_web_sm"), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for file in model.rglob("*"):
            archive.write(file, file.relative_to(model.parent))
    monkeypatch.setenv("SKVG_CACHE", str(tmp_path))
    monkeypatch.setattr(spacy.util, "is_package", lambda _: False)
    content = wheel.getvalue()
    with (
        serving(content[:99], len(content)) as url,
        pytest.raises(UserError, match="spacy download"),
    ):
        monkeypatch.setattr(spacy.about, "__download_url__", url)
        parser.Parser("en_core_web_sm")
    with serving(content, len(content)) as url:
        monkeypatch.setattr(spacy.about, "__download_url__", url)
        [parse] = parser.Parser("en_core_web_sm").stories(["Tom waits."])
    assert parse.words[0].dep == "nsubj"


@pytest.mark.slow
def test_a_closed_pipe_is_silent():
    process = start(None, program=program("[print(n) for n in range(10**6)]"))
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.slow
def test_an_unforeseen_error_is_one_message_too():
    assert "error: ZeroDivisionError" in refusal(None, program=program("1 / 0"))
