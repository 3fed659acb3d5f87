"""Installs the scripts that Visdom's page needs.

The page is blank without them. Visdom normally downloads them when it starts. Here they are
installed once, from packages.
"""

import importlib.util
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from hucc_launch.common.errors import last_line, one_line
from hucc_launch.common.text import PROGRAM
from hucc_launch.monitor.errors import MonitorError
from hucc_launch.monitor.sinks import MISSING_VISDOM

_PLOTLY = "js/plotly-plotly.min.js"
# Maps each path in Visdom's static folder to an npm package and a file in that package.
_FROM_NPM = {
    "js/layout_bin_packer.js": ("layout-bin-packer@1.4.0", "dist/layout-bin-packer.js"),
    "js/jquery.min.js": ("jquery@3.1.1", "dist/jquery.min.js"),
    "js/bootstrap.min.js": ("bootstrap@3.3.7", "dist/js/bootstrap.min.js"),
    "js/sjcl.js": ("sjcl@1.0.7", "sjcl.js"),
    "css/bootstrap.min.css": ("bootstrap@3.3.7", "dist/css/bootstrap.min.css"),
    "css/react-resizable-styles.css": ("react-resizable@1.4.6", "css/styles.css"),
    "css/react-grid-layout-styles.css": ("react-grid-layout@0.16.3", "css/styles.css"),
    "fonts/glyphicons-halflings-regular.woff2": (
        "bootstrap@3.3.7",
        "dist/fonts/glyphicons-halflings-regular.woff2",
    ),
}
# The page may contact only its own server, and its plots have no way to upload themselves.
_HEAD = """<head><meta http-equiv="Content-Security-Policy" content="form-action 'self';
default-src 'self' ws://{{escape(request.host)}} data: blob: 'unsafe-inline' 'unsafe-eval'">"""
_NO_SHARING = """<script>
for (const name of ["newPlot", "react"]) {
  const draw = Plotly[name];
  const off = {
    showLink: false, showSendToCloud: false, showEditInChartStudio: false, displaylogo: false,
  };
  Plotly[name] = (place, data, layout, config) => draw(place, data, layout, {...config, ...off});
}
</script>"""


def require_assets() -> None:
    if missing := _missing():
        raise MonitorError(
            f"Visdom's page would be blank: {_static() / missing[0]} is missing. Run "
            f"`{PROGRAM} monitor --setup` once, on a machine that has the internet and sees this "
            "folder."
        )


def install_assets() -> None:
    """Installs the missing scripts with npm, or with Visdom's downloader if there is no npm."""
    static = _static()
    if not (static / _PLOTLY).exists():
        shutil.copyfile(_package("plotly") / "package_data" / "plotly.min.js", static / _PLOTLY)
    if (missing := _missing()) and shutil.which("npm"):
        _unpack_from_npm(static, missing)
    elif missing:
        from visdom.server.build import download_scripts

        try:
            download_scripts()
        except OSError as error:  # requests and urllib raise subclasses of OSError
            raise MonitorError(
                f"Visdom could not download its scripts: {one_line(error)}. Try again online, or "
                "install npm, which can take them from your package mirror."
            ) from error
    if missing := _missing():
        raise MonitorError(f"{missing[0]} could not be fetched. Install npm, and try again online.")


def write_pages(folder: Path) -> None:
    """Copies Visdom's HTML pages, without their ways to send data elsewhere.

    Requests for files that are not installed go too. Those serve windows that hucc does not use.
    """
    static = _static()

    def if_installed(tag: re.Match[str]) -> str:
        named = re.search(r"static_url\(.(\w.*?).\)|href=.(favicon.png)", tag[0])
        return tag[0] if not named or (static / (named[1] or named[2])).exists() else ""

    folder.mkdir(exist_ok=True)
    for page in static.glob("*.html"):
        text = re.sub(r"<script [^>]*></script>|<link [^>]*>", if_installed, page.read_text())
        # After the login, stay at the address that was asked for.
        text = text.replace('location.replace("{{base_url}}")', "location.reload()")
        text = re.sub(rf"<script .*{_PLOTLY}.*</script>", lambda tag: tag[0] + _NO_SHARING, text)
        text = re.sub(r".*PLOTLYENV.*", "", text).replace("<head>", _HEAD)
        (folder / page.name).write_text(text)


def _unpack_from_npm(static: Path, targets: list[str]) -> None:
    packages = sorted({_FROM_NPM[target][0] for target in targets})
    with tempfile.TemporaryDirectory() as folder:
        command = ["npm", "pack", "--json", "--ignore-scripts", *packages]
        done = subprocess.run(command, cwd=folder, capture_output=True)
        if done.returncode != 0:
            raise MonitorError(f"npm could not fetch Visdom's scripts: {last_line(done.stderr)}")
        files = {each["id"]: each["filename"] for each in json.loads(done.stdout)}
        for target in targets:
            package, member = _FROM_NPM[target]
            with tarfile.open(Path(folder, files[package])) as archive:
                content = archive.extractfile(f"package/{member}")
                assert content is not None
                (static / target).parent.mkdir(exist_ok=True)
                (static / target).write_bytes(content.read())


def _missing() -> list[str]:
    """Returns the missing files among those that the installed Visdom's pages use."""
    static = _static()
    pages = "".join(page.read_text() for page in static.glob("*.html"))
    pages += " ".join(name for name in _FROM_NPM if "fonts/" in name and "bootstrap.min" in pages)
    return [
        name for name in (_PLOTLY, *_FROM_NPM) if name in pages and not (static / name).exists()
    ]


def _static() -> Path:
    return _package("visdom") / "static"


def _package(name: str) -> Path:
    if (spec := importlib.util.find_spec(name)) is None or spec.origin is None:
        raise MonitorError(MISSING_VISDOM)
    return Path(spec.origin).parent
