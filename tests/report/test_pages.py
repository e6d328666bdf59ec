"""The page as a browser shows it, with no network."""

import shutil
from math import log
from statistics import correlation

import pytest

import eve_runner

EVERY = [("study",), ("study", "retry"), ("plain",), ("edited", "plain"), ("swept",), ("patched",)]
MARKS = """nodes => nodes.map(title => {
    const box = title.parentNode.getBoundingClientRect();
    return [title.textContent, box.x + box.width / 2, box.y + box.height / 2, title.parentNode.getAttribute("fill")];
})"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed; `source .ci/browser` installs it")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def visit(browser, report):
    page = browser.new_context(offline=True).new_page()
    page.on("request", lambda request: page.fetched.append(request.url))
    page.on("console", lambda message: page.complaints.append(message.text))

    def show(*names, width=1000):
        page.fetched, page.complaints = [], []
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(report(*names).html.as_uri())
        return page

    return show


def marks(page, figure):
    """The tip, the centre and the colour of each mark."""
    return page.locator(f'[id="figure-{figure}"] title').evaluate_all(MARKS)


@pytest.mark.parametrize("names", EVERY, ids="-".join)
def test_a_page_is_one_file_whose_figures_stay_in_their_frames(visit, names):
    page = visit(*names, width=390)
    assert page.fetched == [page.url] and not page.complaints
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cut_off = """nodes => nodes.filter(text => {
        const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
        return inner.left < outer.left - 2 || inner.right > outer.right + 2 || inner.bottom > outer.bottom + 2;
    }).map(text => text.textContent)"""
    assert page.locator("svg text").count() and not page.locator("svg text").evaluate_all(cut_off)
    assert page.locator("nav a").evaluate_all("links => links.every(it => document.querySelector(it.hash))")


def test_candidates_are_plotted_where_their_figures_put_them(visit, runs):
    summary = eve_runner.inspect(runs.study, store=runs.store)
    rows = {row.name: row for row in summary.candidates if row.alias_of is None}
    drawn = marks(visit("study"), "rate-against-loss")
    points = [(tip.partition(":")[0], x, y) for tip, x, y, _ in drawn if "bits" in tip][: len(rows)]
    assert {name for name, _, _ in points} == rows.keys()
    assert correlation([x for _, x, _ in points], [rows[it].bits_per_weight for it, _, _ in points]) > 0.9999
    assert correlation([y for _, _, y in points], [log(rows[it].development_kl) for it, _, _ in points]) < -0.9999
    ring = next((x, y) for tip, x, y, _ in drawn if tip == "wins primary")
    assert ring == pytest.approx(next(it[1:] for it in points if it[0] == summary.roles["primary"]), abs=1.5)


def test_arabic_runs_right_to_left_with_its_word_marked_and_still_joined(visit, runs):
    passage = visit("plain").locator(".passage p").first
    assert passage.text_content().startswith(runs.arabic)
    assert passage.locator(".read").all_text_contents() == ["كِتَاب", "."]
    edges = passage.locator("span").evaluate_all("spans => spans.map(it => it.getBoundingClientRect().right)")
    assert edges[:4] == sorted(edges[:4], reverse=True)
    widths = """p => {
        p.querySelector(".generated")?.remove();
        const range = new Range();
        const width = () => (range.selectNodeContents(p), range.getBoundingClientRect().width);
        const marked = width();
        p.textContent = p.textContent;
        return [marked, width()];
    }"""
    marked, unmarked = passage.evaluate(widths)
    assert marked == pytest.approx(unmarked, abs=0.5)  # a letter cut from its neighbour takes a wider form


@pytest.mark.parametrize("name", ["study", "plain"])
def test_users_text_stays_text(visit, runs, name):
    page = visit(name)
    assert not page.locator("script, img").count() and page.title() != "x"
    shown = runs.hostile.replace("\u202e", "\\u202e").replace("\x07", "\\x07")
    assert page.locator("main > p").first.text_content() == shown


def test_a_heat_map_is_white_before_the_prompts_part_and_strongest_at_the_largest_effect(visit, runs):
    view = eve_runner.inspect(runs.patched, store=runs.store).patching
    grid, unpatched = view.logit_difference["residual-pre-attention"], view.baselines["corrupted"]
    cells = {
        tip.rpartition(":")[0]: fill for tip, _, _, fill in marks(visit("patched"), "patching-residual-pre-attention")
    }
    assert len(cells) == 3 * 11
    assert {cells[f"< 4, layer {layer}"] for layer in range(3)} == {"#f7f7f7"}
    layer, at = max(((i, j) for i in range(3) for j in range(11)), key=lambda it: abs(grid[it[0]][it[1]] - unpatched))
    strongest = cells[f"{view.tokens[at].replace(' ', '·')} {at}, layer {layer}"]
    assert strongest == ("#14569c" if grid[layer][at] > unpatched else "#b2182b")


def test_divergence_starts_at_the_edited_layer(visit):
    tips = [tip for tip, *_ in marks(visit("edited", "plain"), "divergence") if tip.startswith("last, arabic")]
    assert [float(tip.rpartition(" ")[2]) > 0 for tip in tips] == [False, True, True]


def test_the_graph_marks_the_steps_that_differ(visit):
    states = {tip.partition(": ")[0]: tip.partition(": ")[2] for tip, *_ in marks(visit("study", "retry"), "graph")}
    assert states["targets"].startswith("same output")
    assert states["fit/binary+sparse@1"].startswith("output differs")


def test_the_lens_shows_each_layers_likeliest_tokens(visit, runs):
    readings = eve_runner.inspect(runs.plain, store=runs.store).inputs[0].lens
    tips = {tip.partition(":")[0]: float(tip.partition(":")[2]) for tip, *_ in marks(visit("plain"), "lens-arabic")}
    assert readings
    for reading in readings:
        assert log(tips[f"{reading.layer}, rank 2"]) == pytest.approx(reading.top[1].log_probability, abs=1e-3)
