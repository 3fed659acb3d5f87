import shutil

import pytest
from playwright.sync_api import sync_playwright

from hucc_launch.common.errors import LaunchError
from hucc_launch.monitor import assets


@pytest.fixture
def scripts():
    try:
        assets.require_assets()
    except LaunchError as error:
        pytest.skip(str(error))


@pytest.fixture
def page(scripts):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
        page.set_default_timeout(120_000)  # the monitor gives way to all other work
        yield page
