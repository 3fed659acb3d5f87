"""The process of a `LocalVisdomServer`: Visdom's own program, behind `access.intercept`."""

import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler, decode_signed_value

from hucc_launch.monitor.access import Answer, Request, intercept
from hucc_launch.monitor.server import inherited


class _Answering(RequestHandler):
    def initialize(self, answer: Answer) -> None:
        self._answer = answer

    def prepare(self) -> None:
        self.set_status(self._answer.status)
        for name, value in self._answer.headers.items():
            self.set_header(name, value)
        self.finish(self._answer.text)


class _Gate(Router):
    def __init__(self, app: Application, port: int, token: str | None) -> None:
        self._app, self._port, self._token = app, port, token

    def find_handler(self, request: HTTPServerRequest, **_: Any) -> Any:
        connection: Any = request.connection
        headers = {name.lower(): value for name, value in request.headers.items()}
        ports = connection.context.address[1], self._port
        answer = intercept(Request(request.uri or "", headers, ports), self._token)
        # Visdom's own login lets a websocket open before it turns it away.
        if self._token is None and "upgrade" in headers and not self._has_logged_in(request):
            answer = Answer(403, "Log in first.")
        if answer:
            return self._app.get_handler_delegate(request, _Answering, {"answer": answer})
        return self._app.find_handler(request)

    def _has_logged_in(self, request: HTTPServerRequest) -> bool:
        cookie, secret = request.cookies.get("user_password"), self._app.settings["cookie_secret"]
        return bool(cookie and decode_signed_value(secret, cookie.key, cookie.value))


class _PrivateServer(HTTPServer):
    """Serves the inherited socket, whichever way this version of Visdom asks for one."""

    def listen(self, *_: Any, **__: Any) -> None:
        self.add_sockets([])

    def add_sockets(self, sockets: Iterable[socket.socket]) -> None:
        for each in sockets:
            each.close()
        own, token = inherited()
        own.setblocking(False)
        app: Any = self.request_callback
        app.settings["template_path"] = str(Path.home() / "pages")
        self.request_callback = _Gate(app, own.getsockname()[1], token)
        super().add_sockets([own])


def main() -> None:
    modules: dict[str, Any] = sys.modules
    modules["torch"] = None  # which Visdom would import, and does not need
    from visdom.server import app, run_server
    from visdom.server.handlers.web_handlers import EnvHandler

    show = EnvHandler.get

    def show_or_ask_for_login(handler: Any, env: str) -> Any:
        """Visdom would give an error, or another environment if this one has no windows yet."""
        if handler.login_enabled and not handler.current_user:
            return handler.render("login.html", user="", base_url="/")
        if re.fullmatch(r"[\w.-]+", env):
            handler.state.setdefault(env, {"jsons": {}, "reload": {}})
        return show(handler, env)

    EnvHandler.get = show_or_ask_for_login
    app.tornado_settings["autoreload"] = False
    HTTPServer.configure(_PrivateServer)
    run_server.main()  # unlike Visdom's command, this downloads no scripts


if __name__ == "__main__":
    main()
