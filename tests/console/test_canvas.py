"""Where things are drawn. Each test has a server of its own, so that it knows all the nodes."""

from itertools import combinations

from playwright.sync_api import expect

from tests.support import chained, node

from .driver import Console, create

# For each chain's line, the cards that it passes through on the way to its arrow.
_CROSSED = """() => Object.fromEntries([...document.querySelectorAll("g[data-from]")].map((line) => {
  const path = line.querySelector("path"), crossed = new Set();
  for (let at = 0; at < path.getTotalLength(); at += 4) {
    const { x, y } = path.getPointAtLength(at).matrixTransform(path.getScreenCTM());
    for (const card of document.querySelectorAll(".node")) {
      const box = card.getBoundingClientRect();
      if (x > box.left && x < box.right && y > box.top && y < box.bottom) crossed.add(card.dataset.node);
    }
  }
  return [`${line.dataset.from} ${line.dataset.to}`, [...crossed]];
}))"""
_SPILLING = """() => [...document.querySelectorAll(".pill, .hub, .hub > *")]
  .filter((own) => own.scrollWidth > own.clientWidth || own.scrollHeight > own.clientHeight + 1)
  .map((own) => own.textContent)"""
_BOXES = "cards => cards.map((card) => card.getBoundingClientRect().toJSON())"


def assert_apart(page, count):
    expect(page.locator(".node:visible")).to_have_count(count)
    for one, other in combinations(page.locator(".node").evaluate_all(_BOXES), 2):
        is_beside = one["right"] <= other["left"] or other["right"] <= one["left"]
        assert is_beside or one["bottom"] <= other["top"] or other["bottom"] <= one["top"]


def middle(card):
    box = card.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_nothing_overlaps_or_spills_and_a_chain_passes_no_other_node(page, own_site):
    long_name = "注文の支払いと在庫の確認を待ってから出荷の準備を始めるための結合ノード"
    with own_site.http() as api:
        create(
            api,
            node("one", [f"input-{number}" for number in range(12)]),
            node("two", [long_name, "x" * 90]) | {"name": long_name},
            node("three") | {"name": "W" * 70},
            node("four"),
            node("five", [chained("four"), chained("two")]),
            node("six", [chained("five"), chained("four")]),
        )
    console = Console(page, own_site.server.url).sign_in("a-token")
    console.visit()
    assert_apart(page, 6)
    expect(console.on_canvas("two").locator(".hub")).to_contain_text(long_name)
    assert page.evaluate(_SPILLING) == []
    links = ("four five", "two five", "five six", "four six")
    assert page.evaluate(_CROSSED) == {link: link.split()[:1] for link in links}


def test_a_dragged_node_stays_and_a_new_one_makes_way_for_it(page, own_site):
    with own_site.http() as api:
        create(api, node("one"), node("two"))
        console = Console(page, own_site.server.url).sign_in("a-token")
        console.visit()
        assert_apart(page, 2)
        # To where a third node would be put.
        x, y = middle(console.on_canvas("one").locator(".hub"))
        console.drag("two", (x, y + 110))
        placed = api.get("/api/positions").json()
        assert list(placed) == ["two"]
        left = console.on_canvas("two").evaluate("card => card.style.cssText")

        create(api, node("three"), node("four"))
        page.reload()
        assert_apart(page, 4)
        assert console.on_canvas("two").evaluate("card => card.style.cssText") == left
