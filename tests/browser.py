"""Opens a page in the system's headless Chromium, and records what it asks for and complains of."""

import shutil
from contextlib import contextmanager
from typing import Any, NamedTuple

from support import need

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Visit(NamedTuple):
    page: Any  # playwright's
    errors: list[str]
    requests: list[str]  # the page's own among them, but no data: URL


@contextmanager
def visit(url, width=1400, height=900):
    from playwright.sync_api import sync_playwright

    need(chromium := shutil.which("chromium"), "chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_OFFLINE) as browser,
    ):
        page, errors, requests = browser.new_page(viewport={"width": width, "height": height}), [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
        page.goto(url)
        yield Visit(page, errors, requests)
