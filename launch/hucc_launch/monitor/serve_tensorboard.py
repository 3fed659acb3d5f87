"""The process of a `LocalTensorBoard`: TensorBoard's own app, behind `access.intercept`."""

import logging
import sys
import threading
from collections.abc import Callable
from typing import Any

import werkzeug
from tensorboard import program
from werkzeug.serving import make_server

from hucc_launch.monitor.access import Request, intercept
from hucc_launch.monitor.server import HOST, inherited


class _PrivateServer(program.TensorBoardServer):  # type: ignore[misc]
    def __init__(self, app: Callable[..., Any], _: object) -> None:
        own, token = inherited()
        self._port = own.getsockname()[1]

        @werkzeug.Request.application
        def guarded(request: werkzeug.Request) -> Any:
            headers = {name.lower(): value for name, value in request.headers}
            ports = request.environ["REMOTE_PORT"], self._port
            if answer := intercept(Request(request.environ["RAW_URI"], headers, ports), token):
                return werkzeug.Response(answer.text, answer.status, dict(answer.headers))
            return app

        self._server = make_server(HOST, self._port, guarded, threaded=True, fd=own.fileno())

    def serve_forever(self) -> None:
        self._server.serve_forever()

    def get_url(self) -> str:
        return f"http://{HOST}:{self._port}/"


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log each address's token
    board = program.TensorBoard(server_class=_PrivateServer)
    # The fast loader is a second server, which has no login.
    board.configure(logdir=sys.argv[1], load_fast="false")
    board.launch()
    threading.Event().wait()


if __name__ == "__main__":
    main()
