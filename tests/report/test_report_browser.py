"""The report as rendered by headless Chromium."""

import os
import shutil
from dataclasses import dataclass

import pytest
from playwright.sync_api import Page, sync_playwright
from simulate import CITIES, write_sheet

from geoindex import Index, Options
from geoindex.report.page import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

SPECIAL_LABELS = dict(zip(CITIES, ['<b>São "Paulo"', "$x$ & d='1.2345'", "_a</script>", "東京"], strict=True))


@dataclass
class BrowserSession:
    page: Page
    errors: list[str]
    requests: list[str]


@pytest.fixture(scope="module")
def report(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    index = Index.open(shutil.copytree(dataset.index, directory / "special.geoindex"))
    index.add(
        write_sheet(
            directory / "sheet.tsv", [row | {"label": SPECIAL_LABELS[row["label"]]} for row in dataset.rows]
        )
    )
    for claim in SPECIAL_LABELS.values():
        index.query(sheet=dataset.test_sheet, claim=claim)
    index.evaluate(folds=2)
    grid = [
        Options(min_match=t, max_labels=m, sum=s)
        for t in (0.3, 1)
        for m in (1, None)
        for s in ("weighted", "simple")
    ]
    index.evaluate("kmers", options=grid, folds=2)
    write_report(index, directory / "report.html")
    return directory / "report.html"


@pytest.fixture(scope="module")
def session(report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0)
        session = BrowserSession(browser.new_page(offline=True), [], [])
        session.page.on("console", lambda message: session.errors.append(message.text))
        session.page.on("pageerror", lambda error: session.errors.append(str(error)))
        session.page.on("request", lambda request: session.requests.append(request.url))
        session.page.goto(report.as_uri())
        yield session
        browser.close()


def test_the_page_opens_without_errors_or_requests(session, report):
    assert session.errors == []
    assert [url for url in session.requests if not url.startswith("data:")] == [report.as_uri()]


def test_every_chart_is_drawn(session):
    sizes = session.page.locator("figure:not(.query *) > svg").evaluate_all(
        "all => all.map(svg => [svg.parentNode.id, Math.min(svg.getBBox().width, svg.getBBox().height)])"
    )
    assert [name for name, size in sizes if size > 80] == [
        *("map", "ordination", "similarity", "host-share"),
        *("confusion-1", "labels-1", "success-1", "calibration-1"),
        *("confusion-2", "labels-2", "success-2", "sweep-2"),
    ]
    assert session.page.locator("#ordination .marker a").count() == 24 + 16
    assert session.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("label", SPECIAL_LABELS.values())
def test_labels_are_shown_as_typed(session, label):
    assert any(
        f"{label}, with" in text for text in session.page.locator(".query .headline").all_text_contents()
    )
    for chart in ("similarity", "host-share", "confusion-1", "labels-1"):
        assert label in session.page.locator(f"#{chart} text").all_text_contents()
    assert label in session.page.locator("#map text").all_text_contents()
    assert label in session.page.locator("#answers td:nth-child(3)").all_inner_texts()
    assert any(
        text.endswith(f"({label})") for text in session.page.locator("#ordination title").all_text_contents()
    )
    assert session.page.locator("script").count() == 1


def test_answers_sort_by_text_and_by_number(session):
    def read_column(title, expression):
        session.page.locator("#answers th", has_text=title).click()
        number = session.page.locator("#answers th[aria-sort]").evaluate("header => header.cellIndex")
        cells = session.page.locator(f"#answers td:nth-child({number + 1})")
        return cells.evaluate_all(f"cells => cells.map(cell => {expression})")

    verdicts = read_column("Verdict", "cell.innerText")
    assert verdicts == sorted(verdicts) and len(set(verdicts)) > 1
    ascending, descending = (read_column("LR", "Number(cell.dataset.value)") for _ in range(2))
    assert ascending == sorted(ascending) == descending[::-1] != descending


def test_a_click_on_a_sample_shows_only_its_case(session):
    assert session.page.locator(".query:visible").count() == 1
    session.page.locator("#answers tr", has_text="excluded").get_by_role("link", name="swab3").first.click()
    (text,) = session.page.locator(".query:visible").all_inner_texts()
    assert text.startswith("swab3") and "is excluded" in text


def test_hovering_over_a_label_highlights_its_references(session):
    session.page.locator("#ordination .legend li", has_text="東京").hover()
    shown = session.page.locator("#ordination .marker title").evaluate_all(
        "all => all.filter(t => getComputedStyle(t.closest('.marker')).opacity == 1).map(t => t.textContent)"
    )
    assert len(shown) == 6 and all(name.endswith("(東京)") for name in shown)
