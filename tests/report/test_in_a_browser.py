"""The layout of the report in Chromium, at phone and laptop widths and in print."""

import io
import re
import shutil

import numpy as np
import pytest

from tests.helpers import generate_blobs, to_frame

playwright = pytest.importorskip("playwright.sync_api", reason="needs the extra `browser`")
pypdf = pytest.importorskip("pypdf")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
]

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# Finds text outside the viewport, numbers split across lines, and the smallest chart font size.
MEASURE_LAYOUT_JS = """() => {
  const pageWidth = document.documentElement.clientWidth;
  const overflowing = [], splitNumbers = [], fontSizes = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode();) {
    const range = document.createRange(), chart = node.parentElement.closest("svg");
    range.selectNode(node);
    const box = range.getBoundingClientRect();
    if (box.width && (box.right > pageWidth || box.left < 0)) overflowing.push(node.data);
    if (chart && box.width && node.data.trim())
      fontSizes.push(parseFloat(getComputedStyle(node.parentElement).fontSize)
        * chart.getBoundingClientRect().width / chart.viewBox.baseVal.width);
    for (const match of chart ? [] : node.data.matchAll(/(?<![\\w.])-?\\d[\\d,.]*\\d/g)) {
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      if (range.getClientRects().length > 1) splitNumbers.push(match[0]);
    }
  }
  const scrolls = document.documentElement.scrollWidth > pageWidth;
  return {overflowing, splitNumbers, scrolls, minFontSize: Math.min(...fontSizes)};
}"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS)


@pytest.mark.parametrize(
    "options",
    [["-c", 30], ["-c", "2..5", "--variant", "noise", "--stability"], ["-c", 4, "--scale", "rows"]],
)
def test_text_is_not_clipped_or_split_on_screen_or_in_print(options, browser, dfcm, tmp_path):
    X, group = generate_blobs(900, 9, 4)
    names = [f"average_monthly_spending_in_the_last_twelve_months_{k}" for k in range(8)]
    table = to_frame(X * 10.0 ** np.arange(-3, 6)).set_axis(
        [*names, "<script>alert(1)</script>"], axis=1
    )
    table.assign(
        kind=np.array(["a" * 70, "b", "c", "d"])[group], key=[f"id{k:040x}" for k in range(900)]
    ).to_parquet(path := tmp_path / "t.parquet")
    dfcm.fit(path, *options, "--truth", "kind", "-o", tmp_path / "out")
    dfcm("report", tmp_path / "out")
    page = browser.new_page()
    page.goto((tmp_path / "out/report.html").as_uri())

    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        layout = page.evaluate(MEASURE_LAYOUT_JS)
        assert layout.pop("minFontSize") > 7
        assert layout == {"overflowing": [], "splitNumbers": [], "scrolls": False}
    cells = page.locator(".nowrap, td, dt, dd, .name, li").all_inner_texts()
    pdf = pypdf.PdfReader(
        io.BytesIO(page.pdf(format="A4", margin=dict.fromkeys(("left", "right"), "2cm")))
    )
    printed = re.sub(r"\s", "", "".join(pdf_page.extract_text() for pdf_page in pdf.pages))
    printed = printed.replace("ﬁ", "fi").replace("ﬂ", "fl").replace("ﬃ", "ffi").replace("ﬀ", "ff")
    assert len(cells) > 200 and not page.locator("script").count()
    assert [cell for cell in cells if re.sub(r"\s", "", cell) not in printed] == []
