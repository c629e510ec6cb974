import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.projects import claiming

pytestmark = pytest.mark.xdist_group("browser")

NO_NETWORK = [
    *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture(scope="module")
def browser():
    names = (
        os.environ.get("BENCHENV_TEST_BROWSER", "chromium"),
        "chromium-browser",
        "google-chrome",
    )
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs chromium on PATH, or BENCHENV_TEST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_NETWORK)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for nothing, and raise no error or dialog."""
    page, incidents = browser.new_page(offline=True), []
    page.set_default_timeout(300_000)
    page.on("request", lambda r: r.is_navigation_request() or incidents.append(r.url))
    page.on("console", lambda m: m.type == "error" and incidents.append(m.text))
    page.on("pageerror", lambda error: incidents.append(str(error)))
    page.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.dismiss()))

    def opened(file):
        page.goto(file.as_uri())
        if page.locator("figure").count():
            page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    page.close()
    assert incidents == []


def column(page, kind):
    return page.locator(f"#results tbody tr:visible td.{kind}").all_inner_texts()


def test_the_page_leads_with_the_verdict_and_keeps_text_as_text(mixed, visit):
    page = visit(mixed[1].folder / "report.html")
    ids = page.eval_on_selector_all("header, section", "all => all.map(each => each.id)")
    assert " ".join(ids) == "verdict ratios cause distributions results packages failures reproduce"
    assert page.inner_text("h1") == "Failed"
    assert "slows eager on new is 2.0× slower" in page.inner_text("#verdict")
    assert page.locator("#ratios .scatterlayer .point").count() == 2
    assert '>|**b**`,"&amp;' in page.text_content("#ratios .plot")
    assert page.inner_text("#packages tbody").split() == ["lib", "1.0", "2.0"]
    assert "<script>alert(2)</script>" in page.inner_text("#failures pre")
    assert "</script><img src=x" in page.inner_text("#results")
    assert page.locator("img").count() == 0
    assert page.inner_text("#reproduce pre") == f"benchenv reproduce {mixed[1].folder}"


def test_the_table_sorts_by_value_and_filters(mixed, visit):
    page = visit(mixed[1].folder / "report.html")
    page.click("#results th:has-text('time/call')")
    assert [name[:6] for name in column(page, "case")[:4]] == ["breaks", "slows", "slows", "steady"]
    page.click("#results th:has-text('time/call')")
    assert column(page, "case")[0].startswith("steady")
    assert set(column(page, "status")[-3:]) == {"failed", "skipped"}
    page.fill("#results input", "NEW slow")
    assert column(page, "status") == ["slower"]


@pytest.mark.slow
def test_500_cases_show_the_worst_first_and_the_rest_on_request(mixed, visit, project):
    run = mixed[1].json
    for key in ("results", "comparisons"):
        steady = [row for row in run[key] if row["case"].startswith("steady")]
        run[key] = [row | {"case": f"c{n}"} for n in range(496) for row in steady] + run[key]
    stored = project.write("run/results.json", json.dumps(run))
    project.benchenv("report", stored, "--format", "html", "--output", "page.html")
    page = visit(project.root / "page.html")
    assert len(column(page, "case")) == 1000
    assert column(page, "case")[:4] == ["breaks", "breaks", "slows", "slows"]
    points = page.locator("#ratios .scatterlayer .point")
    assert points.count() == 30
    assert page.text_content("#ratios .ytick").startswith("slows")
    page.click("#ratios button")
    points.nth(497).wait_for(state="attached")


def test_backends_get_a_plot_and_a_run_without_a_verdict_does_not_say_passed(project, visit):
    project.scenario("s", None, claiming(1))
    run = project.run("--rounds", "2").json
    (eager,), run["backends"] = run["results"], ["eager", "ts"]
    who = {key: eager[key] for key in ("toolchain", "source", "backend")}
    run["results"].append(eager | {"backend": "ts", "seconds": 0.5})
    run["comparisons"] = [
        {"case": "s", "axis": "backend", "reference": who, "candidate": who | {"backend": "ts"}}
        | {"ratio": 0.5, "low": 0.4, "high": 0.8, "verdict": "faster", "gates": False}
        | {"confidence": 0.99, "threshold": 0.03, "rounds": 2, "reason": None}
    ]
    stored = project.write("run/results.json", json.dumps(run))
    project.benchenv("report", stored, "--format", "html", "--output", "page.html")
    page = visit(project.root / "page.html")
    assert "2.0× faster [1.2, 2.5]" in page.text_content("#backends .plot")
    assert page.inner_text("h1") == "Measured, with no verdict"


def test_another_tools_page_in_the_runs_folder_is_kept(project):
    project.scenario("s", None, claiming(1))
    theirs = project.write("out/report.html", "theirs")
    assert "out/report-2.html" in project.benchenv("run", "--quick", "--out", "out").stdout
    project.resume(theirs.parent)
    assert theirs.read_text() == "theirs"
    assert sorted(path.name for path in theirs.parent.glob("*.html")) == [
        "report-2.html",
        "report.html",
    ]
