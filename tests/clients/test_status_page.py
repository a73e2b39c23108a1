"""The status page, in Chromium."""

import pytest
from playwright.sync_api import expect

from harness.aws import Stream
from harness.broker import numbered
from harness.browser import chromium_page
from harness.waiting import DEADLINE

pytestmark = pytest.mark.only("local")

HOSTILE = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=DEADLINE * 1000)


@pytest.fixture
def page(own_broker):
    """Fails a test during which the page asks another origin, opens a dialog or has an error."""
    origin = f"http://{own_broker.http_address}/"
    requests, trouble = [], []
    with chromium_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", trouble.append)
        # A request that the page's own policy blocks shows only here.
        page.on(
            "console", lambda note: "Security Policy" in note.text and trouble.append(note.text)
        )
        page.goto(origin)
        expect(page.get_by_role("status")).to_have_text("Ready")
        yield page
    assert f"{origin}status.json" in requests
    assert [url for url in requests if not url.startswith(origin)] == []
    assert trouble == []


def column(page, heading):
    index = page.get_by_role("columnheader").all_inner_texts().index(heading)
    return page.locator(f"#consumers td:nth-child({index + 1})")


def test_consumers_are_listed_by_lag_with_their_names_as_text(own_broker, page):
    topic = own_broker.create_topic("orders")
    own_broker.write(topic, numbered(0, 1500))
    own_broker.commit("billing", topic, 1500)
    own_broker.commit(HOSTILE, topic, 266)
    expect(column(page, "Consumer")).to_have_text([HOSTILE, "billing"])
    expect(column(page, "Unread")).to_have_text(["1,234", "0"])
    assert page.locator("img").count() == 0

    own_broker.commit(HOSTILE, topic, 1500)
    expect(column(page, "Unread")).to_have_text(["0", "0"])

    own_broker.kill()
    expect(page.get_by_role("status")).to_contain_text("out of date")


def test_the_lineage_after_a_split_and_a_merge(own_broker, page):
    stream = Stream(own_broker.kinesis, "orders").create(shards=2)
    stream.split(0)
    stream.merge(1)

    shards = page.get_by_role("img", name="Shard lineage").locator(".shard")
    labels = ["0 · closed", "1 · closed", "2 · partition 0", "3 · closed", "4 · partition 1"]
    expect(shards.locator("text")).to_have_text([f"shard {label}" for label in labels])
    # One call, since the page redraws itself.
    drawn = """shards => shards.map(shard => [
        shard.querySelectorAll("line").length,
        shard.querySelector("rect").getBoundingClientRect().toJSON(),
    ])"""
    links, boxes = zip(*shards.evaluate_all(drawn), strict=True)
    assert links == (0, 0, 1, 1, 2)
    left, right, lower, upper, merged = boxes
    assert left["top"] == right["top"] < lower["top"] == upper["top"] < merged["top"]
    # Across is the hash space.
    assert (lower["left"], upper["right"]) == pytest.approx((left["left"], left["right"]), abs=1)
    assert (merged["left"], merged["right"]) == pytest.approx(
        (upper["left"], right["right"]), abs=1
    )
