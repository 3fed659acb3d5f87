"""Visdom's server, on a thread of this process and behind `access.intercept`. It saves nothing."""

import asyncio
import hashlib
import re
import secrets
import sys
import threading
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.routing import Router
from tornado.web import RequestHandler, decode_signed_value

from hucc_launch.monitor.access import Answer, LocalServer, Request, intercept
from hucc_launch.monitor.assets import write_pages
from hucc_launch.monitor.sinks import VISDOM_PORT

_LOGIN_COOKIE = "user_password"


class LocalVisdomServer(LocalServer):
    """With a `login`, which is a user name and a password, it asks for that and for no token."""

    def __init__(self, port: int | None, login: tuple[str, str] | None = None) -> None:
        super().__init__(port, VISDOM_PORT)
        if login:
            self.token = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._server = asyncio.run_coroutine_threadsafe(self._start(login), self._loop).result()

    async def _start(self, login: tuple[str, str] | None) -> HTTPServer:
        visdom, credential = _import_visdom().server, None
        if login:
            name, sent = login[0], hashlib.sha256(login[1].encode()).hexdigest()
            credential = {"username": name, "password": visdom.run_server.hash_password(sent)}
            (self.home / "COOKIE_SECRET").write_text(secrets.token_hex())
            visdom.app.DEFAULT_ENV_PATH = f"{self.home}/"  # where it looks for that file
        visdom.app.tornado_settings["autoreload"] = False
        app = visdom.app.Application(self.port, env_path=str(self.home), user_credential=credential)
        app.settings["template_path"] = str(write_pages(self.home / "pages"))
        app.settings["log_function"] = lambda _: None  # an address may hold the token
        self.socket.setblocking(False)
        server = HTTPServer(_Gate(app, self))
        server.add_socket(self.socket)
        return server

    async def _stop(self) -> None:
        self._server.stop()
        await self._server.close_all_connections()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        super().close()


class _Gate(Router):
    def __init__(self, app: Any, server: LocalServer) -> None:
        self._app, self._port, self._token = app, server.port, server.token
        # All ports of a host share their cookies, so a login at another server replaces Visdom's.
        # A browser therefore gets a copy of it, under a name that is this server's own.
        self._own_cookie = f"hucc-{secrets.token_hex(4)}"

    def find_handler(self, request: HTTPServerRequest, **_: Any) -> Any:
        connection: Any = request.connection
        headers = {name.lower(): value for name, value in request.headers.items()}
        ports = connection.context.address[1], self._port
        answer = intercept(Request(request.uri or "", headers, ports), self._token)
        if own := request.cookies.get(self._own_cookie):
            request.cookies[_LOGIN_COOKIE] = own
        needs_login = self._token is None and not self._has_logged_in(request)
        if needs_login and "upgrade" in headers:  # Visdom would open the websocket first
            answer = Answer(403, "Log in first.")
        is_page = request.method == "GET" and "text/html" in headers.get("accept", "")
        if self._token is None and is_page and not (answer or needs_login or own):
            copy = f"{self._own_cookie}={request.cookies[_LOGIN_COOKIE].coded_value}"
            setting = f"{copy}; Path=/; HttpOnly; SameSite=Lax"
            answer = Answer(303, "", {"Location": request.path, "Set-Cookie": setting})
        if answer:
            return self._app.get_handler_delegate(request, _Answering, {"answer": answer})
        if request.method == "GET" and (env := re.fullmatch(r"/env/([\w.-]+)", request.path)):
            if needs_login:
                request.path = "/"  # which asks for it, where this page would give an error
            else:  # Visdom would show another environment if this one has no windows yet
                self._app.state.setdefault(env[1], {"jsons": {}, "reload": {}})
        return self._app.find_handler(request)

    def _has_logged_in(self, request: HTTPServerRequest) -> bool:
        cookie, secret = request.cookies.get(_LOGIN_COOKIE), self._app.settings["cookie_secret"]
        return bool(cookie and decode_signed_value(secret, _LOGIN_COOKIE, cookie.value))


class _Answering(RequestHandler):
    def initialize(self, answer: Answer) -> None:
        self._answer = answer

    def prepare(self) -> None:
        self.set_status(self._answer.status)
        for name, value in self._answer.headers.items():
            self.set_header(name, value)
        self.finish(self._answer.text)


def _import_visdom() -> Any:
    """Keeps Visdom from importing torch, which would cost seconds and 200 MB for nothing."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        import visdom.server.run_server
    finally:
        if modules["torch"] is None:
            del modules["torch"]
    return visdom
