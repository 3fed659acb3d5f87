"""Installs the scripts that Visdom's page needs.

The page is blank without them. Visdom normally downloads them when it starts. Here they are
installed once, from the plotly package and from npm, for which a site usually has a mirror.
"""

import importlib.util
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.text import PROGRAM

_HOW_TO_INSTALL = (
    "On Python 3.12 or newer, run `pip install visdom plotly`. On 3.11, run this in hucc's folder: "
    "`PIP_CONSTRAINT=tools/visdom-constraints.txt PIP_BUILD_CONSTRAINT=tools/visdom-constraints.txt"
    " pip install --use-pep517 visdom plotly 'tornado<6.6'`."
)
_FONT = "fonts/glyphicons-halflings-regular.woff2"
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
    _FONT: ("bootstrap@3.3.7", f"dist/{_FONT}"),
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
        raise LaunchError(
            f"Visdom's page would be blank: {_static() / missing[0]} is missing. Run "
            f"`{PROGRAM} monitor --setup` once, on a machine that has the internet and sees this "
            "folder."
        )


def install_assets() -> None:
    static = _static()
    if not (static / _PLOTLY).exists():
        shutil.copyfile(package_folder("plotly") / "package_data/plotly.min.js", static / _PLOTLY)
    if not (missing := _missing()):
        return
    if not shutil.which("npm"):
        raise LaunchError("--setup: the page's scripts come from npm. Install it, and try again.")
    with tempfile.TemporaryDirectory() as folder:
        packages = {_FROM_NPM[name][0] for name in missing}
        command = ["npm", "pack", "--json", "--ignore-scripts", *packages]
        done = subprocess.run(command, cwd=folder, capture_output=True)
        if done.returncode != 0:
            raise LaunchError(f"npm could not fetch Visdom's scripts: {last_line(done.stderr)}")
        archives = {each["id"]: Path(folder, each["filename"]) for each in json.loads(done.stdout)}
        for name in missing:
            package, member = _FROM_NPM[name]
            with tarfile.open(archives[package]) as archive:
                content = archive.extractfile(f"package/{member}")
                assert content is not None
                (static / name).parent.mkdir(exist_ok=True)
                (static / name).write_bytes(content.read())


def write_pages(folder: Path) -> Path:
    """Copies Visdom's HTML pages, without their ways to send data elsewhere.

    Requests for files that are not installed go too. Those serve windows that hucc does not use.
    """
    static = _static()

    def if_installed(tag: re.Match[str]) -> str:
        named = re.search(r"static_url\(.(\w.*?).\)|href=.(favicon.png)", tag[0])
        return tag[0] if not named or (static / (named[1] or named[2])).exists() else ""

    folder.mkdir()
    for page in static.glob("*.html"):
        text = re.sub(r"<script [^>]*></script>|<link [^>]*>", if_installed, page.read_text())
        # After the login, stay at the address that was asked for.
        text = text.replace('location.replace("{{base_url}}")', "location.reload()")
        text = re.sub(rf"<script .*{_PLOTLY}.*</script>", lambda tag: tag[0] + _NO_SHARING, text)
        text = re.sub(r".*PLOTLYENV.*", "", text).replace("<head>", _HEAD)
        (folder / page.name).write_text(text)
    return folder


def _missing() -> list[str]:
    """Returns the missing files among those that the installed Visdom's pages use."""
    static = _static()
    pages = "".join(page.read_text() for page in static.glob("*.html"))
    if "bootstrap.min.css" in pages:  # which loads the font
        pages += _FONT
    used = (name for name in (_PLOTLY, *_FROM_NPM) if name in pages)
    return [name for name in used if not (static / name).exists()]


def _static() -> Path:
    return package_folder("visdom") / "static"


def package_folder(name: str) -> Path:
    """Returns where a package of the live page is, or raises with the way to install it."""
    if (spec := importlib.util.find_spec(name)) is None or spec.origin is None:
        raise LaunchError(f"{name.title()} is not installed. {_HOW_TO_INSTALL}")
    return Path(spec.origin).parent
