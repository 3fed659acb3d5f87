"""Against a real Visdom server, and for the page, a real Chromium."""

import contextlib
import json
import re
import shutil
import socket

import pytest
import requests
from helpers import HUCC, background, environment, tiny, wait_until
from made_up import add_points, add_run, edit_record
from pages import free_port, monitor, table_rows, websocket_status, window
from PIL import Image

import hucc
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.monitor import assets
from hucc_launch.monitor.server import LocalVisdomServer
from hucc_launch.monitor.sinks import Server

LOGIN = "me", "a password"
VARIABLES = dict(zip(("VISDOM_USERNAME", "VISDOM_PASSWORD"), LOGIN, strict=True))
HOSTILE = "<img src=x onerror=window.hacked=1><b>bold</b>"
# The number of points in each mean curve.
CURVES = """() => [...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])
    .filter(trace => trace.name && !trace.name.endsWith('failed'))
    .map(trace => trace.x.length).join()"""
BUTTONS = """[...document.querySelectorAll('.js-plotly-plot :is(a, button)')]
    .map(each => `${each.dataset.title} ${each.textContent}`).join()"""


def client_of(server):
    from visdom import Visdom

    login = {"username": LOGIN[0], "password": LOGIN[1]}
    return Visdom("http://127.0.0.1", port=server.port, use_incoming_socket=False, **login)


@pytest.mark.slow
def test_curves_appear_grow_and_return_once_closed(tmp_path, page):
    first = add_run(tmp_path, "a", {"name": "plain", "seed": 0}, [(1, 1), (2, 2)])
    add_run(tmp_path, "b", {"name": "plain", "seed": 1}, [(1, 3), (2, 5)])
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    missing = []
    page.on("response", lambda response: response.status < 400 or missing.append(response.url))
    with monitor(tmp_path) as (_, url, token, said):
        assert "ssh -N -L" in said
        page.goto(re.search(r"Open (\S+)", said)[1])
        page.wait_for_function(f"({CURVES})() == '2'")
        add_points(first, [(3, 4)])
        add_run(tmp_path, "c", {"name": HOSTILE, "seed": 0}, [(1, 0)], "failed", error=HOSTILE)
        page.wait_for_function(f"({CURVES})() == '3,1'")
        page.wait_for_function("() => document.querySelectorAll('table tr').length == 4")
        assert page.inner_text("table").count(HOSTILE) == 2
        assert "<b>bold</b>" in page.text_content(".legend")
        assert "a seed failed" in page.text_content(".legend")
        assert page.evaluate("window.hacked") is None
        assert page.inner_text("tbody tr").split()[:2] == ["c", "failed"]
        assert not missing
        assert token not in page.url
        buttons = page.evaluate(BUTTONS)
        assert "Autoscale" in buttons
        assert not re.search("share|edit|studio|cloud", buttons, re.IGNORECASE)

        sink = Server("127.0.0.1", int(url.rpartition(":")[2]), token=token)
        sink.close("main", "objective")
        shutil.rmtree(tmp_path / "b")
        page.wait_for_function("() => document.querySelectorAll('table tr').length == 3")
        page.wait_for_function(f"({CURVES})() == '3,1'")

        page.goto(url)
        page.wait_for_function(f"({CURVES})() == '3,1'")
        wait_until(lambda: sink.has("run_a", "runs"))
        page.click("a[href='/env/run_a']")
        page.wait_for_function(f"({CURVES})() == '3'")
        page.goto(f"{url}/env/metrics")
        page.wait_for_function(f"({CURVES})() == '3,1'")
    assert all(each.startswith((url, "data:", "blob:")) for each in requested)


@pytest.mark.slow
def test_a_late_score_and_video_come_first_and_a_closed_window_returns_to_its_place(tmp_path, page):
    run = add_run(tmp_path, "a", {"seed": 0}, [])
    losses = {f"train/loss_{index}": 1 for index in range(5)}
    (run / "metrics.jsonl").write_text(json.dumps({"step": 1, "time": 1} | losses) + "\n")

    def boxes():
        names = "metric eval/return", "video", "runs", "config", *(f"metric {n}" for n in losses)
        return [window(page, name).bounding_box() for name in names]

    with monitor(run) as (_, url, token, _):
        page.goto(f"{url}/?token={token}")
        window(page, "metric train/loss_4").wait_for()
        add_points(run, [(2, 5)])
        (run / "videos").mkdir()
        Image.new("RGB", (60, 40)).save(run / "videos" / "2.gif")
        edit_record(run, seconds=1)
        before = boxes()
        assert before == sorted(before, key=lambda box: (box["y"], box["x"]))
        assert before[0]["y"] == before[1]["y"] < 100
        for name in ("metric eval/return", "runs"):
            window(page, name).get_by_title("close").click()
        assert boxes() == before
        window(page, "config").locator(".bar").drag_to(window(page, "metric eval/return"))
        assert window(page, "config").bounding_box() == before[0]


@pytest.mark.slow
def test_the_table_sorts_and_reaches_every_run_and_hover_labels_are_whole(tmp_path, page):
    long = "resnet-" * 9 + "{}" + "-wide" * 9
    for n in range(120):
        config = {"net": long.format(n % 2), "seed": n // 2}
        add_run(tmp_path, f"r{n:03}", config, [(1, n), (2, 10 * n - 50)])
    with monitor(tmp_path) as (_, url, token, _):
        page.goto(f"{url}/?token={token}")
        assert [row["run"] for row in table_rows(page)] == [f"r{n:03}" for n in range(119, 19, -1)]
        window(page, "objective").locator(".js-plotly-plot").evaluate(
            "plot => Plotly.Fx.hover(plot, [{curveNumber: 2, pointNumber: 0}])"
        )
        assert f"net={long.format(0)}" in page.text_content(".hovertext")

        page.get_by_role("button", name="eval/return").click()
        page.get_by_role("button", name="next").click()
        assert [row["eval/return"] for row in table_rows(page)[4:6]] == ["990", "1,000"]
        page.get_by_label("filter", exact=True).press_sequentially("seed=5")
        assert [row["run"] for row in table_rows(page)] == ["r010", "r011"]
        shutil.rmtree(tmp_path / "r000")
        page.get_by_text("119 runs").wait_for()
        page.keyboard.type("9")  # the refresh has kept the filter, its focus and the order
        assert [row["run"] for row in table_rows(page)] == ["r118", "r119"]
        page.get_by_text("r119", exact=True).click()
        assert "seed\t59" in window(page, "config", "run_r119").inner_text()


@pytest.mark.slow
def test_a_login_keeps_others_out_and_outlasts_that_to_a_second_monitor(tmp_path, page):
    add_run(tmp_path, "a", {"seed": 0}, [(1, 1), (2, 2)])
    options = tmp_path, "--login", "--env", "mine"
    with monitor(*options) as first, monitor(*options) as second:
        for _, url, _, said in (first, second):
            name, password = re.search(r"as (\S+) with the password (\S+)", said).groups()
            assert not requests.post(f"{url}/win_data", json={"eid": "main", "win": None}).ok
            assert websocket_status(url) == 403
            assert page.goto(re.search(r"Open (\S+)", said)[1]).ok
            page.fill("#inputUsername", name)
            page.fill("#inputPassword", password)
            page.click("#submitButton")
            page.wait_for_function(f"({CURVES})() == '2'")
        page.goto(f"{first[1]}/env/mine")
        assert not page.locator("#inputPassword").count()
        page.wait_for_function(f"({CURVES})() == '2'")


def test_a_separate_server_gets_a_late_folder_also_after_a_restart_and_by_no_proxy(tmp_path):
    port, sweep = free_port(), tmp_path / "sweep"
    options = "--host", "127.0.0.1", "--port", port, "--env", "far", "--login"
    env = environment(http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="", **VARIABLES)
    with background(HUCC, "monitor", sweep, *options, env=env) as process:
        assert "Waiting" in process.stdout.readline()
        add_run(tmp_path / "made", "a", {"x": 0}, [(1, 4), (2, 4)])
        add_run(tmp_path / "made", "b", {"x": 1}, [], "failed", "x=1 is no good")
        (tmp_path / "made").rename(sweep)
        for _ in range(2):
            with contextlib.closing(LocalVisdomServer(port, LOGIN)) as server:
                wait_until(lambda: Server("127.0.0.1", port, LOGIN).has("far_a", "runs"))
                windows = json.loads(client_of(server).get_window_data(env="far"))
            assert windows["runs"]["title"] == "2 runs: 1 failed, 1 done"
            assert "x=1 is no good" in windows["runs"]["content"]
            assert windows["objective"]["content"]["data"][2]["y"] == [4, 4]


def test_missing_scripts_are_named_at_once(tmp_path, monkeypatch):
    (tmp_path / "index.html").write_text("js/plotly-plotly.min.js")
    monkeypatch.setattr(assets, "_static", lambda: tmp_path)
    with pytest.raises(LaunchError, match=r"plotly.min.js is missing. Run `hucc monitor --setup`"):
        assets.require_assets()


def test_setting_up_without_npm_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "js").mkdir()
    (tmp_path / "index.html").write_text("js/sjcl.js")
    monkeypatch.setattr(assets, "_static", lambda: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LaunchError, match=r"come from npm\. Install it"):
        assets.install_assets()


def test_a_run_streams_to_a_server_and_an_offline_log_replays(tmp_path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(LocalVisdomServer(0, LOGIN)) as server:
        visdom = {"enabled": True, "host": "127.0.0.1", "port": server.port}
        hucc.train(tiny(visdom=visdom | {"env": "live"}), tmp_path / "a")
        hucc.train(tiny(visdom=visdom | {"offline": True, "logfile": "v.log"}), tmp_path / "b")
        assert not Server("127.0.0.1", server.port, LOGIN).has("b", "runs")
        client = client_of(server)
        client.replay_log(str(tmp_path / "b" / "v.log"))
        for env, name in (("live", "a"), ("b", "b")):
            windows = json.loads(client.get_window_data(env=env))
            scores = [r["eval/return"] for r in read_metrics(tmp_path / name) if "eval/return" in r]
            first = json.loads((tmp_path / name / "initial.json").read_text())["eval/return"]
            assert windows["metric eval/return"]["content"]["data"][0]["y"] == [first, *scores]
            assert "done" in windows["runs"]["content"]


@pytest.mark.parametrize("trouble", ["absent", "refusing", "stalled"])
@pytest.mark.slow
def test_a_run_outlasts_a_bad_server_and_warns_once(tmp_path, trouble):
    with contextlib.ExitStack() as stack:
        port = free_port()
        if trouble == "refusing":
            stack.enter_context(contextlib.closing(LocalVisdomServer(port, ("a", "b"))))
        if trouble == "stalled":
            stack.enter_context(socket.create_server(("127.0.0.1", port)))
        visdom = {"enabled": True, "host": "127.0.0.1", "port": port}
        hucc.train(tiny(deterministic=True, visdom=visdom), tmp_path)
    assert [row["step"] // 250 for row in read_metrics(tmp_path)] == list(range(1, 9))
    assert (tmp_path / "train.log").read_text().count("WARNING") == 1
