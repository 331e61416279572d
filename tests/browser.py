"""A real Chromium, and a real JupyterLab for it to drive."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The browser tests need Chromium on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield browser
        browser.close()


@contextlib.contextmanager
def jupyterlab(folder, home):
    """Yields a function from a notebook's name to its address."""
    token = secrets.token_hex(16)
    places = ["JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"]
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        f"--IdentityProvider.token={token}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    settings = home / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab"
    for name, values in {
        "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of view are in the page too
        "apputils-extension/notification": {"fetchNews": "false"},
        "apputils-extension/themes": {"adaptive-theme": True},
    }.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))
    with (home / "lab.log").open("w") as log:
        environment = os.environ | {place: str(home / place) for place in places}
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=environment, stderr=log
        )
    try:
        info = home / "JUPYTER_RUNTIME_DIR" / f"jpserver-{server.pid}.json"
        while not (info.exists() and info.read_text().endswith("}")):
            assert server.poll() is None, (home / "lab.log").read_text()
            time.sleep(0.2)
        url = json.loads(info.read_text())["url"]
        yield (
            lambda notebook: (
                f"{url}lab/workspaces/{notebook and secrets.token_hex(4)}/tree/{notebook}?token={token}&reset"
            )
        )
    finally:
        server.terminate()
        server.wait(30)


def open_form(page, address):
    page.goto(address)
    return show_form(page)


def show_form(page):
    """Press the button of the notebook in view."""
    # A cell run before the kernel has answered once is dropped without a word.
    expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
    page.wait_for_timeout(1000)
    page.get_by_role("button", name="Show the form").click()
    form, allow = page.locator(".ek-form").filter(visible=True), page.get_by_role("button", name="Run Once")
    expect(form.or_(allow)).to_be_visible()
    if allow.is_visible():  # an older JupyterLab does not ask
        allow.click()
    expect(form).to_be_visible()
    return form


def run_all(page):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()


def enter(field, text):
    field.fill(text)
    field.press("Enter")
