"""The values that a config reads from the environment, and what stands in for them.

In memory a config has its real values. A file that others may read has the interpolation instead,
and a report has a label, such as `API_KEY#3fa2c1d0`. A label's digest is keyed, so it tells values
apart, but nobody can test a guess against it.
"""

import contextlib
import copy
import functools
import hmac
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import atomic_file, locked
from hucc_launch.common.interpolation import KeyPath, dotted, get_at, leaves, resolve_at, set_at
from hucc_launch.common.omegaconf_private import ResolverCall
from hucc_launch.common.settings import canonical, flat_items, is_under, plain, without_escapes

Config = dict[str, Any]
_SHORTEST = 3  # a shorter value is left in a message, since it would match by chance
_DISTINCTIVE = 8  # a shorter value is replaced only where it is a whole word
_ABSENT = object()
# The variables that each of the app's resolvers has looked up. A cached one does so only once.
_looked_up: dict[str, set[str]] = {}


class Secret(NamedTuple):
    text: str  # the interpolation
    names: str  # of the variables that it reads, joined by +
    value: Any
    label: str = ""

    def label_by(self, key: bytes) -> str:
        return f"{self.names}#{keyed_digest(key, [self.names, self.value])[:8]}"


@dataclass
class Secrets:
    """The parts of one config that came from the environment. A path may lead into a list."""

    entries: dict[KeyPath, Secret] = field(default_factory=dict)
    # Every variable that the config reads. None means that it was not set.
    variables: dict[str, str | None] = field(default_factory=dict, compare=False)

    def __bool__(self) -> bool:
        """Whether the config reads the environment, even if it has found nothing there yet."""
        return bool(self.entries or self.variables)

    @property
    def missing(self) -> dict[str, str]:
        """The interpolations that have no value here, by dotted key. See `restored`."""
        return {dotted(path): s.text for path, s in self.entries.items() if s.value == s.text}

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.entries | other.entries, self.variables | other.variables)

    def __repr__(self) -> str:
        return f"Secrets({', '.join(map(dotted, self.entries))})"

    def add(self, path: KeyPath, text: Any, value: Any, read: Mapping[str, str | None]) -> None:
        """Notes that a key's `text` has resolved to `value`, and has `read` these variables."""
        self.variables |= read
        if names := "+".join(sorted(name for name in read if read[name] is not None)):
            value = plain(value)
            for inner, part in _nodes(text, ()):
                # A part that only the job can resolve is still its text.
                if (
                    isinstance(part, str)
                    and "${" in part
                    and _at(value, inner) not in (_ABSENT, part)
                ):
                    self.entries[*path, *inner] = Secret(part, names, _at(value, inner))

    def taken_from(self, config: Config) -> "Secrets":
        """Returns the secrets with the values that this config has at their paths."""
        values = ((path, s, _at(config, path)) for path, s in self.entries.items())
        entries = {p: s._replace(value=value) for p, s, value in values if value is not _ABSENT}
        return replace(self, entries=entries)

    def within(self, config: Config) -> "Secrets":
        """Returns the secrets whose values this config still has."""
        kept = {
            path: secret
            for path, secret in self.entries.items()
            if secret.value in (_at(config, path), plain(_at(config, path), escape=True))
        }
        return replace(self, entries=kept)

    def carried(self, before: Config, after: Config) -> "Secrets":
        """Returns the secrets of `after`, which is `before` as an app has validated it.

        Validation may convert a value, and may copy or move it to another key.
        """
        if not self.entries:
            return self
        before = plain(before)
        live, found = self.within(before).entries, dict[KeyPath, Secret]()
        for path, value in _nodes(after, ()):
            if any(path[:end] in found for end in range(len(path))):
                continue
            if (secret := self.entries.get(path)) and secret.value == value:
                found[path] = secret
            elif secret := live.get(path):
                found[path] = secret._replace(value=value, label="")
            elif path and (secret := self._copied(path, value, before, after, live)):
                found[path] = secret
        return replace(self, entries=found)

    def _copied(
        self, path: KeyPath, value: Any, before: Config, after: Config, live: Mapping[KeyPath, Any]
    ) -> Secret | None:
        """Returns the secret that validation has put at `path`, if any.

        `live` holds the secrets that `before` still had at their own paths.
        """
        is_new = value != _at(before, path)
        for origin, secret in self.entries.items():
            if not is_new and origin in live:
                continue
            now = _at(after, origin) if origin in live else secret.value
            if str(origin[-1]) == str(path[-1]) and value in (secret.value, now):
                return secret._replace(value=value, label="")
            text = secret.value
            are_texts = isinstance(text, str) and isinstance(value, str)
            if are_texts and len(text) >= _DISTINCTIVE and text in value:
                return Secret(value.replace(text, secret.text), secret.names, value)
        return None

    def labelled(self, key: Callable[[], bytes] | None = None) -> "Secrets":
        """Gives a label to each secret that has none. The key is by default the user's."""
        entries = {
            path: secret._replace(label=secret.label or secret.label_by((key or user_key)()))
            for path, secret in self.entries.items()
        }
        return replace(self, entries=entries)

    def has_label_by(self, key: bytes) -> bool:
        return any(secret.label == secret.label_by(key) for secret in self.entries.values())

    def with_texts(self, config: Config) -> Config:
        """Returns the config as a file may hold it, with each secret's interpolation."""
        return _with(config, {path: secret.text for path, secret in self.entries.items()})

    def with_labels(self, config: Config) -> Config:
        """Returns the config as a report may show it."""
        return _with(config, {path: secret.label for path, secret in self.entries.items()})

    def with_values(self, config: Config) -> Config:
        """Undoes `with_texts`. A key that has been edited since is left as it is."""
        entries = self.entries.items()
        return _with(config, {p: s.value for p, s in entries if _at(config, p) == s.text})

    def shown(self, config: Config) -> dict[str, Any]:
        """Returns the settings that hold a secret, by dotted key, with their labels."""
        paths = [dotted(path) for path in self.entries]
        settings = flat_items(self.with_labels(config)) if paths else ()
        return {key: value for key, value in settings if any(is_under(p, [key]) for p in paths)}

    def redacted(self, message: str) -> str:
        """Returns a message with the variables' names in place of their values.

        That includes the values that they have now, since a job reads them again.
        """
        found = [(name, os.environ.get(name)) for name in self.variables]
        found += self.variables.items()
        found += [(s.names, part) for s in self.entries.values() for _, part in _nodes(s.value, ())]
        names: dict[str, str] = {}
        for name, value in found:
            for spelling in _spellings(value):
                names.setdefault(spelling, name)
        patterns = [
            re.escape(text) if len(text) >= _DISTINCTIVE else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(names, key=len, reverse=True)
        ]
        if not patterns:
            return message
        return re.sub("|".join(patterns), lambda match: f"${names[match[0]]}", message)

    @contextlib.contextmanager
    def redacting_errors(self) -> Iterator[None]:
        """Redacts the message of any LaunchError that the block raises."""
        try:
            yield
        except LaunchError as error:
            if (message := self.redacted(str(error))) != str(error):
                error.args = (message,)
            raise


def invoke_noting(call: ResolverCall, read: dict[str, str | None]) -> Any:
    """Returns the call's result, and adds the variables that the result comes from to `read`.

    An app's resolver may look up variables for other ends, as when it starts a program. So one
    counts only if the call names it, or the result contains its value.
    """
    if call.name == "oc.env":
        read.update({name: os.environ.get(name) for name in map(str, call.arguments[:1])})
    if call.is_built_in:
        return call.invoke()
    result, names = "", _looked_up.setdefault(call.name, set())
    try:
        with _noting_lookups(names):
            return (result := call.invoke())
    finally:
        for name in names:
            variable, text = {name: os.environ.get(name)}, str(plain(result))
            if name in map(str, call.arguments) or Secrets({}, variable).redacted(text) != text:
                read.update(variable)


@contextlib.contextmanager
def _noting_lookups(names: set[str]) -> Iterator[None]:
    environ: Any = type(os.environ)
    look_up = environ.__getitem__

    def noting(self: Any, name: str) -> Any:
        names.add(os.fsdecode(name))
        return look_up(self, name)

    environ.__getitem__ = noting
    try:
        yield
    finally:
        environ.__getitem__ = look_up


def resolved_with_secrets(config: DictConfig) -> tuple[Config, Secrets]:
    """Returns the resolved values, without Hydra's own. Raises LaunchError if a key has none."""
    values: Any = OmegaConf.to_container(config)
    values.pop("hydra", None)
    secrets, written = Secrets(), list(leaves(values))
    if missing := [p for p, v in written if v == "???" or (isinstance(v, list) and "???" in v)]:
        key = dotted(missing[0])
        raise LaunchError(f"{key}: is required. Set it, as in {key}=VALUE.")
    for path, text in written:
        if "${" in repr(text):
            set_at(values, path, resolve_noting(secrets, config, path, text))
    return values, secrets


def restored(config: Config, paths: Sequence[KeyPath], own: Secrets) -> tuple[Config, Secrets]:
    """Undoes `with_texts` for a config that was saved with secrets at these paths.

    A value comes from `own`, or else from the environment. One that neither has stays a text,
    even if its interpolation has a default, since the run did not use that.
    """
    texts = {path: _at(config, path) for path in paths}
    known = {
        path: secret._replace(value=without_escapes(secret.value))
        for path, secret in own.entries.items()
        if texts.get(path) == secret.text
    }
    secrets = Secrets(own.within(config).entries | known, dict(own.variables))
    config = secrets.with_values(config)
    for path in paths:
        if path in known:
            continue
        # The file may be a stranger's, so it gets none of the app's own resolvers.
        with contextlib.suppress(LaunchError, OmegaConfBaseException):
            resolve_noting(secrets, OmegaConf.create(config), path, texts[path], only_plain=True)
        secrets.entries.setdefault(path, Secret(texts[path], "", texts[path]))
    return secrets.with_values(config), secrets


def resolve_noting(
    secrets: Secrets, config: DictConfig, path: KeyPath, text: Any, only_plain: bool = False
) -> Any:
    """Returns the value of the key that has this `text`, and adds what it reads to `secrets`."""
    read: dict[str, str | None] = {}

    def note(call: ResolverCall) -> Any:
        if only_plain and call.name not in ("oc.env", "oc.decode", "oc.select"):
            raise LaunchError(f"{call.name} is not called")
        return invoke_noting(call, read)

    with Secrets(variables=read).redacting_errors():
        value = resolve_at(config, path, note)
    secrets.add(path, text, value, read)
    return value


def keyed_digest(key: bytes, value: Any) -> str:
    """Like `digest`, for a value that only the owner of `key` may be able to guess."""
    return hmac.new(key, canonical(value).encode(), "sha256").hexdigest()[:12]


def user_key() -> bytes:
    """Returns this user's key, with which a value has the same label in all of their folders."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return _key_in(state / "hucc")


@functools.cache
def _key_in(folder: Path) -> bytes:
    key = os.urandom(32)
    # Without a home that can be written, the key lasts as long as this process.
    with contextlib.suppress(OSError, RuntimeError):
        file = folder.expanduser() / "key"
        if not file.exists():
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with locked(file.with_suffix(".lock"), wait_s=60):
                if not file.exists():
                    with atomic_file(file, private=True) as new:
                        new.write(key)
        return file.read_bytes() or key
    return key


def _spellings(value: Any) -> list[str]:
    """Returns the forms in which a message may quote a value, or one of its lines."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return []
    text = str(value)
    forms = [text, repr(text)[1:-1], json.dumps(text)[1:-1], " ".join(text.split())]
    forms += [quote(text, safe, errors="replace") for safe in ("", "/")]  # in a failed request
    forms += [line.strip() for line in text.splitlines()]
    return [form for form in forms if len(form) >= _SHORTEST]


def _nodes(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Yields nested dicts and lists and everything in them, each before its contents."""
    yield path, node
    if isinstance(node, dict | list):
        for name, inner in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _nodes(inner, (*path, name))


def _at(tree: Any, path: KeyPath) -> Any:
    try:
        is_in_text = isinstance(get_at(tree, path[:-1]), str)  # where an index would also work
        return _ABSENT if path and is_in_text else get_at(tree, path)
    except (LookupError, TypeError):
        return _ABSENT


def _with(config: Config, changes: Mapping[KeyPath, Any]) -> Config:
    result = copy.deepcopy(config) if changes else config
    for path, value in changes.items():
        if _at(result, path) is not _ABSENT:
            set_at(result, path, copy.deepcopy(value))
    return result
