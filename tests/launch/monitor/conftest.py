import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from hucc_launch.monitor import assets
from hucc_launch.monitor.errors import MonitorError


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def scripts():
    try:
        assets.require_assets()
    except MonitorError as error:
        lacking(str(error))


@pytest.fixture
def page(scripts):
    browser = shutil.which("chromium") or lacking("needs chromium")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
        page.set_default_timeout(120_000)  # the monitor gives way to all other work
        yield page
