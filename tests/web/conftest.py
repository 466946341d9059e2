import pytest

from tests.web.browser import CHROMIUM, DRIVER, chromium


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    if not (CHROMIUM and DRIVER):
        pytest.skip("chromium and chromedriver are not on PATH")
    with chromium(tmp_path_factory.mktemp("profile")) as running:
        yield running
