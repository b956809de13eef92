// Signs in, and then shows the view that the address names.

import { session } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { feed } from "./lib/feed.js";
import { currentRoute, go, href } from "./lib/routes.js";
import { keepTimesFresh } from "./lib/times.js";
import { deadLettersView } from "./views/dead-letters.js";
import { joinView } from "./views/join.js";
import { nodesView } from "./views/nodes.js";
import { resultsView } from "./views/results.js";
import { searchView } from "./views/search.js";
import { signInView } from "./views/sign-in.js";
import { valuesView } from "./views/values.js";
import { waitingView } from "./views/waiting.js";

// A view takes the address's parameters, and a signal that aborts when the user leaves it.
const VIEWS = new Map([
  ["", { view: nodesView, tab: "Nodes" }],
  ["waiting", { view: waitingView, tab: "Waiting" }],
  ["results", { view: resultsView, tab: "Results" }],
  ["dead-letters", { view: deadLettersView, tab: "Dead letters" }],
  ["values", { view: valuesView, tab: "Values" }],
  ["search", { view: searchView }],
  ["join", { view: joinView }],
]);

function topBar(tabs) {
  const query = h("input", {
    type: "search",
    required: true,
    placeholder: "Find an execution id",
    ariaLabel: "Find an execution id",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    go("search", { execution: query.value });
  };
  const status = h("span", { className: "live" }, "Connecting");
  feed.addEventListener("connection", () => {
    status.textContent = feed.connected ? "Live" : "Reconnecting";
    status.classList.toggle("on", feed.connected);
  });
  return h(
    "header",
    { className: "top" },
    h(
      "a",
      { className: "brand", href: href("") },
      h("img", { src: "console/icon.svg", alt: "" }),
      "fanin",
    ),
    tabs,
    h("form", { role: "search", onsubmit }, query),
    status,
    h("button", { className: "quiet", onclick: session.end }, "Sign out"),
  );
}

function showConsole(app) {
  const [tabs, main] = [h("nav"), h("main")];
  let visit;
  const show = () => {
    visit?.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const { name, parameters } = currentRoute();
    const shown = VIEWS.get(name) ?? VIEWS.get("");
    const links = [...VIEWS]
      .filter(([, { tab }]) => tab)
      .map(([target, entry]) =>
        h("a", { href: href(target), ariaCurrent: entry === shown ? "page" : null }, entry.tab),
      );
    tabs.replaceChildren(...links);
    main.replaceChildren(shown.view(parameters, visit.signal));
  };
  app.replaceChildren(topBar(tabs), main);
  addEventListener("hashchange", show);
  show();
  feed.follow();
  keepTimesFresh();
}

function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  session.begin(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

takeTokenFromLink();
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
const app = document.getElementById("app");
if (session.token) showConsole(app);
else app.replaceChildren(signInView(() => showConsole(app)));
