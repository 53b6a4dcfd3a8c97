"""How large a report is, how long it takes to write, and how soon it can be used in Chromium.

    python tools/report_size.py [PATH ...]

It measures each PATH, then a simulated job of 1,024 ranks with one late rank, and then that job against its twin.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from explain_size import LATE_RANK, simulate

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import browsing

OPENINGS = 5
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def open_and_zoom(browser: Any, file: Path) -> tuple[float, float]:
    """The seconds from opening to the first frame that has the timeline, and those that one zoom takes."""
    with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.goto(file.as_uri())
        usable_ms = page.evaluate(NEXT_FRAME)
        before_ms = page.evaluate(
            "() => { const now = performance.now(); document.querySelector('[data-act=in]').click(); return now; }"
        )
        return usable_ms / 1000, (page.evaluate(NEXT_FRAME) - before_ms) / 1000


def measure(browser: Any, title: str, paths: list[Path], file: Path) -> None:
    began = time.monotonic()
    command = [sys.executable, "-m", "flagprof", "report", *map(str, paths), "-o", str(file), "--force", "--no-cache"]
    subprocess.run(command, check=True, capture_output=True)
    writing_s = time.monotonic() - began
    usable_s, zoom_s = zip(*(open_and_zoom(browser, file) for _ in range(OPENINGS)), strict=True)
    print(
        f"{title}: {file.stat().st_size / 1e6:.1f} MB, written in {writing_s:.0f} s, "
        f"usable after {statistics.median(usable_s):.2f} s (at most {max(usable_s):.2f}), "
        f"a zoom in {statistics.median(zoom_s):.2f} s",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name, browsing.chromium() as browser:
        folder = Path(name)
        file = folder / "report.html"
        for path in sys.argv[1:]:
            measure(browser, path, [Path(path)], file)
        late = simulate(folder / "late", LATE_RANK)
        measure(browser, "1,024 ranks", [late], file)
        measure(browser, "1,024 ranks, diff", [simulate(folder / "healthy", {}), late], file)


if __name__ == "__main__":
    main()
