"""mitmweb in headless Chromium.

python -m tests.proxy.web    (from the project's root) takes docs/mitmweb.png again.
The marker's bars need a CJK font, such as fonts-wqy-microhei.
"""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.proxy import (
    BIN,
    CONFDIR,
    FLOWS,
    ROOT,
    SCRIPT,
    free_port,
    running,
    wait_until,
)

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# With no graphics card, Chromium would spend seconds on imitating one.
_NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]
expect.set_options(timeout=60_000)


class Web:
    def __init__(self, page, process):
        self.page, self.process = page, process
        self.view = page.locator(".contentview")

    def select(self, row, tab="Response"):
        """Rows count from 1."""
        self.page.locator("td.col-path").nth(row - 1).click()
        self.page.locator(".flow-detail nav").get_by_text(tab, exact=True).click()

    def shows(self, words):
        """The view's text, once it has these words."""
        expect(self.view).to_contain_text(words)
        return self.view.inner_text()

    def lines_that_do_not_fit(self, lines):
        """Of these lines of the view, those that are wrapped or reach past its edge."""
        script = """(view, lines) => {
            const pre = view.querySelector("pre"), probe = pre.appendChild(document.createElement("span"));
            const style = getComputedStyle(pre), edge = pre.getBoundingClientRect().left;
            const room = innerWidth - edge - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight) - 15;
            probe.style.cssText = "white-space: pre; position: absolute";
            const wide = lines.filter(line => (probe.textContent = line, probe.getBoundingClientRect().width > room));
            probe.remove();
            return wide;
        }"""  # 15 pixels are for a scroll bar.
        return self.view.evaluate(script, lines)

    def choose_view(self, name):
        self.view.get_by_text("View:").click()
        self.page.locator(".dropdown-menu").get_by_text(name, exact=True).click()

    def command(self, line):
        """What the command bar answers."""
        bar, results = self.page.get_by_placeholder("Enter command"), self.page.locator(".command-result > div")
        if not bar.count():
            self.page.locator("header nav").get_by_text("Options", exact=True).click()
            self.page.get_by_text("Display Command Bar").click()
        before = results.count()
        bar.fill(line)
        bar.press("Enter")
        expect(results).to_have_count(before + 1)
        return results.last.inner_text().partition("\n")[2]

    def replace_body(self, body):
        self.view.locator("input[type=file]").set_input_files(
            {"name": "body", "mimeType": "text/plain", "buffer": body}
        )


@contextmanager
def browser():
    """One tab for all tests, because opening one takes longer than most of them."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE + _NO_GPU)
        tab = chromium.new_page(viewport={"width": 1280, "height": 900})
        tab.set_default_timeout(60_000)
        yield tab
        chromium.close()


@contextmanager
def mitmweb(tab, flow_file, *arguments):
    port = free_port()
    command = [BIN / "mitmweb", *CONFDIR, "-n", "-s", SCRIPT, "-r", flow_file, "--no-web-open-browser"]
    with running([*command, "--web-port", str(port), *arguments], port) as process:
        tab.goto(wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/\S*", process.log))[0])
        yield Web(tab, process)
        tab.goto("about:blank")


def take_screenshot():
    with browser() as tab, mitmweb(tab, FLOWS / "asked-again.flow") as web:
        web.page.set_viewport_size({"width": 1280, "height": 800})
        web.select(1)
        web.shows("Attempt 2")
        web.page.mouse.move(0, 0)
        web.page.locator(".flow-detail").screenshot(path=ROOT / "docs" / "mitmweb.png")


if __name__ == "__main__":
    take_screenshot()
