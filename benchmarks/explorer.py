"""The explorer's size, and how soon it opens and responds in Chromium.

python -m benchmarks.explorer PAGE.html    a page that `probes explore` wrote
"""

import shutil
import sys
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

# Milliseconds from a key until the page has been laid out again.
_PRESS = """key => {
  const start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  document.body.getBoundingClientRect();
  return performance.now() - start;
}"""


def main(path: Path) -> None:
    """Print the size, the time to the first tree, and the median time of a change."""
    print(f"Size: {path.stat().st_size / 1e6:.2f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("#tree svg")
        print(f"First tree: {page.evaluate('performance.now()'):.0f} ms")
        for change, keys in (("sentence", "j" * 20), ("layer", "[]" * 10)):
            times = [page.evaluate(_PRESS, key) for key in keys]
            print(f"Next {change}: {median(times):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
