import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from hucc_launch.monitor import assets
from hucc_launch.monitor.errors import MonitorError


@pytest.fixture
def page():
    try:
        assets.require_assets()
        browser = shutil.which("chromium")
        assert browser, "needs chromium"
    except (MonitorError, AssertionError) as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
        page.set_default_timeout(120_000)  # the monitor gives way to all other work
        yield page
