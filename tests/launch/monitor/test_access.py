"""The live page and TensorBoard admit only their owner."""

import contextlib
import os
import socket
import subprocess

import pytest
import requests
from helpers import HUCC, run, wait_until
from made_up import add_run
from pages import monitor, websocket_status

from hucc_launch.monitor.access import Request, intercept
from hucc_launch.monitor.server import LocalVisdomServer
from hucc_launch.monitor.sinks import Server

NOBODY = 65534


@pytest.fixture(scope="module")
def visdom():
    with contextlib.closing(LocalVisdomServer(0)) as server:
        window = {"data": [{"type": "text", "content": "my results"}], "opts": {}}
        Server("127.0.0.1", server.port, token=server.token).send("main", "mine", window)
        yield f"http://127.0.0.1:{server.port}", server


def socket_of(user):
    if os.geteuid():
        pytest.skip("needs root, to act as another user")
    os.seteuid(user)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


def test_without_the_token_nothing_can_be_read_or_posted(visdom):
    url, server = visdom
    message = {"eid": "main", "win": None}
    for query in ("", "?token=", "?token=é", f"?token={server.token[:-1]}"):
        for path in ("/", "/env/main", "/static/js/main.js", "/win_data", "/close", "/events"):
            for method in ("GET", "POST"):
                answer = requests.request(method, url + path + query, json=message)
                assert answer.status_code == 403
                assert "Open the whole address" in answer.text
    assert websocket_status(url) == websocket_status(url, "/vis_socket") == 403

    owner = requests.Session()
    assert owner.get(f"{url}/env/main?token={server.token}").url == f"{url}/env/main"
    assert "my results" in owner.post(f"{url}/win_data", json=message).text
    assert websocket_status(url, client=owner) == 101
    # A browser also sends the cookie for a page that comes from another port.
    other_page = {"Origin": "http://127.0.0.1:1"}
    assert owner.post(f"{url}/close", json=message, headers=other_page).status_code == 403
    assert not [
        path
        for path in server.home.rglob("*")
        if path.is_file() and server.token.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize(("user", "is_admitted"), [(1234, True), (NOBODY, False)])
def test_the_cookie_is_of_no_use_to_another_user(user, is_admitted, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    with socket.create_server(("127.0.0.1", 0)) as server, socket_of(user) as client:
        client.connect(server.getsockname())
        ports = client.getsockname()[1], server.getsockname()[1]
        setting = intercept(Request("/?token=abc", {}, ports), "abc").headers["Set-Cookie"]
        headers = {"cookie": f"other=1; {setting.partition(';')[0]}"}
        assert (intercept(Request("/", headers, ports), "abc") is None) == is_admitted


def test_nothing_is_sent_to_another_users_server():
    with socket_of(NOBODY) as theirs:
        theirs.bind(("127.0.0.1", 0))
        theirs.listen()
        theirs.setblocking(False)
        with pytest.raises(ConnectionError, match="is another user's"):
            Server("localhost", theirs.getsockname()[1]).has("main", "runs")
        with pytest.raises(BlockingIOError):
            theirs.accept()


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--tensorboard"]], ids=["visdom", "tensorboard"])
def test_there_is_one_port_and_no_command_line_has_the_token(tmp_path, scripts, options):
    add_run(tmp_path, "a", {"seed": 0}, [(1, 1)])
    with monitor(tmp_path, *options) as (process, url, token, _):
        assert requests.get(url).status_code == 403
        assert requests.post(f"{url}/data/runs").status_code == 403
        assert requests.get(f"{url}/?token={token}").status_code == 200
        assert token not in run("ps", "-eww", "-o", "args", errors="replace").stdout
        assert not run("pgrep", "-P", process.pid, check=False).stdout
        listening = run("ss", "-Hltnp").stdout.splitlines()
        own = [line for line in listening if f"pid={process.pid}," in line]
        assert [f"http://{line.split()[3]}" for line in own] == [url]


@pytest.mark.slow
def test_a_log_that_holds_the_address_is_closed_to_others(tmp_path, scripts):
    (log := tmp_path / "job.log").touch()
    log.chmod(0o644)
    command = [HUCC, "monitor", tmp_path, "--port", "0"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            wait_until(lambda: "?token=" in log.read_text())
        finally:
            process.terminate()
    assert log.stat().st_mode & 0o777 == 0o600
