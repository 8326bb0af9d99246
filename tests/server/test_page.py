"""The web page, in headless Chromium."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from server_tools import serving
from tiny_data import tickets

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        no_network = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=no_network)


@pytest.fixture
def page(browser):
    """A tab in which no script may fail, and nothing may be fetched from elsewhere."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: re.match(r"(blob:)?http://127.0.0.1:|data:", sent.url) or faults.append(sent.url))
    yield page
    context.close()
    assert not faults


def score(page):
    page.click("#score")
    expect(page.locator("#score")).to_be_enabled()


def shown(page, side=0):
    """Return each question's bars."""
    bars = {}
    for row in page.locator(".field").all():
        answer = row.locator(".answer").nth(side)
        texts = answer.locator(".bar span").all_text_contents()
        bars[answer.locator("h3").text_content()] = dict(zip(texts[::2], texts[1::2], strict=True))
    return bars


def set_json(page, schema):
    page.click("#switch-editor")
    page.fill("#json-editor", json.dumps(schema))


def test_a_question_built_in_the_form_is_scored_and_judged_again_without_a_call(page, client, alone):
    page.goto(client.server.url)
    page.fill("#text", "My parcel never came")
    page.click("#add-question")
    card = page.locator(".question").last
    card.get_by_label("Name").fill("<b>kind</b>")
    card.get_by_label("Type").select_option("enum")
    card.get_by_label("Choices").fill("10 | Lost\n\n<img src=x>\n2")
    score(page)
    question = {"type": "enum", "choices": ["10", "<img src=x>", "2"], "choice_descriptions": {"10": "Lost"}}
    want = alone.score("My parcel never came", {"<b>kind</b>": question})["fields"]["<b>kind</b>"]["scores"]
    got = shown(page)["<b>kind</b>"]
    assert list(got) == question["choices"]
    assert {key: float(share[:-1]) / 100 for key, share in got.items()} == pytest.approx(want, abs=1e-3)
    expect(page.locator("#answers")).to_contain_text(re.compile(r"\d+ ms, \d+ of \d+ tokens saved"))
    page.context.set_offline(True)
    page.fill("#threshold", "0")
    assert page.locator(".accepted").count() == 4
    page.fill("#threshold", "100")
    assert page.locator(".escalate").count() == 4


def test_json_and_the_form_keep_each_others_schema(page, client):
    schema = {
        "a": {"type": "enum", "description": "Two\nlines", "choices": ["x | y", " z"]},
        "b": {"type": "boolean", "choice_descriptions": {"true": "Late"}},
    }
    page.goto(client.server.url)
    set_json(page, schema)
    page.click("#switch-editor")
    page.click("#switch-editor")
    assert json.loads(page.input_value("#json-editor")) == schema
    page.fill("#json-editor", '{"a": {"type": "enum", "choices": ["x", "x"]}}')
    score(page)
    expect(page.locator("#answers")).to_contain_text("lists 'x' twice")
    page.fill("#json-editor", "{")
    score(page)
    expect(page.locator("#error")).to_contain_text("not valid JSON")


def test_every_example_scores_and_fits_a_phone(page, client):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{client.server.url}/#compare")
    page.select_option("#other", page.locator("#model option").first.text_content())
    for name in page.locator("#example option").all_text_contents():
        page.select_option("#example", name)
        score(page)
        assert shown(page) == shown(page, 1) != {}
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "评价" in shown(page)


def test_a_calibrated_model_brings_its_questions_and_its_verdicts(page, client):
    page.goto(client.server.url)
    page.select_option("#model", "safe")
    page.fill("#text", next(tickets(1, seed=5))["text"])
    score(page)
    assert list(shown(page)) == ["team", "urgent"] and page.locator(".field").first.locator(".accepted").count()
    page.fill("#text", "Wo bleibt mein Paket? " * 30)
    score(page)
    page.fill("#threshold", "0")
    assert page.locator(".escalate").count() == 2  # no threshold lets a text past the gate


def test_copied_code_runs_and_holds_no_key(page, tiny, schema, alone):
    text = 'It\'s "late" $(exit 1) \\ `x`\n包裹'
    with serving(tiny("llama"), api_key="open-sesame") as client:
        page.goto(client.server.url)
        for key in ("wrong", "open-sesame"):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#page-error" if key == "wrong" else "#text")).to_be_visible()
        page.fill("#text", text)
        set_json(page, schema)
        outputs = []
        for button, shell in (("#copy-curl", "sh"), ("#copy-python", sys.executable)):
            page.click(button)
            code = page.evaluate("navigator.clipboard.readText()")
            assert "open-sesame" not in code
            environment = os.environ | {"NIMBLE_API_KEY": "open-sesame"}
            outputs.append(subprocess.check_output([shell, "-c", code], env=environment, text=True))
    assert json.loads(outputs[0])["context"] == text
    assert outputs[1].strip() == str(alone.score(text, schema)["output"])


def test_a_dropped_table_is_downloaded_with_answers(page, client):
    page.goto(client.server.url)
    expect(page.locator("#drop")).to_be_visible()
    carried = page.evaluate_handle(
        "text => { const data = new DataTransfer(); data.items.add(new File([text], 'in.csv')); return data }",
        "id,text\n1,My parcel never came\n2,\n",
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": carried})
    expect(page.locator("#table-status")).to_contain_text("Rows: 2; errors: 1.")
    with page.expect_download() as download:
        page.click("text=Download the answers")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert download.value.suggested_filename == "in-answers.csv"
    assert [row["mood"] != "" for row in rows] == [True, False]


def test_another_endpoint_stands_beside_a_model(page, client, tiny):
    with serving(tiny("qwen3"), compare_url=client.server.url) as front:
        page.goto(f"{front.server.url}/#compare")
        score(page)
        own, other = shown(page), shown(page, 1)
    page.goto(client.server.url)
    score(page)
    assert other == shown(page) != own


def test_a_run_is_trained_watched_and_served(page, tiny, table, tmp_path):
    with serving(tiny("llama"), runs=tmp_path) as client:
        page.goto(f"{client.server.url}/#runs")
        page.fill("#run-name", "router")
        page.set_input_files("#run-file", table)
        page.click("text=Start training")
        expect(page.locator("#run").get_by_role("button", name="Stop")).to_be_visible()
        expect(page.locator("#run .finished, #run .failed")).to_have_text("finished")
        assert page.locator("#run polyline").count() == 4 and page.locator("#run circle").count() == 15
        page.click("text=Serve this model")
        expect(page.locator("#model")).to_have_value("router")
        score(page)
        assert list(shown(page)) == ["team", "urgent"]


def test_the_api_docs_need_no_other_site(page, client):
    page.goto(f"{client.server.url}/docs")
    expect(page.get_by_text("/v1/systemone")).to_be_visible()


def test_every_shape_with_a_policy_and_evidence(page, client, alone):
    page.goto(client.server.url)
    page.select_option("#example", "Tags and queues")
    page.click("#options summary")
    page.fill("#policy", "Refund <b>today</b>.")
    page.fill("#orders", "2")
    page.check("#evidence")
    page.locator(".question").last.get_by_label("Choices").fill("delay\ndamage")
    with page.expect_request("**/v1/score") as sent:
        score(page)
    body = sent.value.post_data_json
    assert body["schema"]["team"]["allow_none"] and body["schema"]["queue"]["allowed"]
    want = alone.score(body["text"], body["schema"], policy="Refund <b>today</b>.", orders=2, evidence=True)["fields"]
    assert list(want["tags"]["scores"]) == ["delay", "damage"]
    for name, bars in shown(page).items():
        shares = {key: float(share[:-1]) / 100 for key, share in bars.items()}
        assert shares == pytest.approx(want[name]["scores"], abs=1e-3)
    expect(page.locator("blockquote")).to_have_count(sum(len(field["evidence"]) for field in want.values()))
