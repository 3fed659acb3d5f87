"""Starts `hucc monitor`, and knocks at its server."""

import contextlib
import re
import socket

import requests
from helpers import HUCC, background


@contextlib.contextmanager
def monitor(folder, *options, **process_options):
    """Yields the process, the server's address, its token, and what the command has printed."""
    with background(HUCC, "monitor", folder, "--port", 0, *options, **process_options) as process:
        said = ""
        while not said.endswith("Ctrl-C ends it.\n"):
            line = process.stdout.readline()
            assert line, said
            said += line
        url, token = re.search(r"(http://127.0.0.1:\d+)\S*?(?:token=(\w+))?\s", said).groups()
        yield process, url, token, said


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def websocket_status(url, path="/socket", client=requests):
    """Returns the status of a websocket's handshake, which is 101 if it succeeds."""
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    headers["Sec-WebSocket-Key"] = "A" * 22 + "=="
    with client.get(url + path, headers=headers, stream=True) as answer:
        return answer.status_code


def window(page, name, env="main"):
    return page.locator(f'[data-window="{env}/{name}"]')


def table_rows(page):
    """Returns the rows that the table of runs shows, each by its headings."""
    header, *rows = page.locator("hucc-runs table").evaluate(
        "table => [...table.rows].map(row => [...row.cells].map(cell => cell.innerText))"
    )
    return [dict(zip(header, row, strict=True)) for row in rows]
