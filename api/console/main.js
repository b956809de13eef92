// Signs in, and then shows the view that the address names.

import { Dialogs } from "./forms/dialog.js";
import { health, isCutOff, watchHealth } from "./lib/health.js";
import { endSession, session } from "./lib/http.js";
import { useScrollMemory } from "./lib/memory.js";
import { loadNodes, nodes } from "./lib/nodes.js";
import { Button, Toasts, Trouble } from "./lib/parts.js";
import { usePoll } from "./lib/poll.js";
import { go, href, route } from "./lib/routes.js";
import { clockTime } from "./lib/times.js";
import { classes, html, render, useEffect, useRef, useStore } from "./lib/ui.js";
import { sentence } from "./lib/words.js";
import { DeadLettersView } from "./views/dead-letters.js";
import { JoinView } from "./views/join.js";
import { NodesView } from "./views/nodes.js";
import { ResultsView } from "./views/results.js";
import { SearchView } from "./views/search.js";
import { SignIn, SignInAgain, linkedToken } from "./views/sign-in.js";
import { ValuesView } from "./views/values.js";
import { WaitingView } from "./views/waiting.js";

const NODES_POLL_MS = 2000;
// Each view gets the `parameters` of its address.
const VIEWS = new Map([
  ["", { View: NodesView, tab: "Nodes" }],
  ["waiting", { View: WaitingView, tab: "Waiting" }],
  ["results", { View: ResultsView, tab: "Results" }],
  ["dead-letters", { View: DeadLettersView, tab: "Dead letters" }],
  ["values", { View: ValuesView, tab: "Values" }],
  ["search", { View: SearchView }],
  ["join", { View: JoinView }],
]);
const STATES = { connecting: "Connecting", live: "Live", down: "Not live", replaced: "Not live" };
const ROLES = { read: "Read only", write: "Cannot edit nodes" };

function TopBar({ shown }) {
  const { state, server } = health.value;
  function search(event) {
    event.preventDefault();
    const execution = event.target.elements.execution.value;
    if (execution.trim()) go("search", { execution });
  }
  const link = ([name, entry]) =>
    html`<a href=${href(name)} aria-current=${entry === shown ? "page" : null}>${entry.tab}</a>`;
  return html`<header class="top">
    <a class="brand" href=${href("")}><img src="console/icon.svg" alt="" />fanin</a>
    <nav>${[...VIEWS].filter(([, { tab }]) => tab).map(link)}</nav>
    <form role="search" onSubmit=${search}>
      <input
        name="execution" type="search" required spellcheck=${false} autocomplete="off"
        placeholder="Find an execution id" aria-label="Find an execution id"
      />
    </form>
    ${ROLES[server?.role] && html`<span class="badge plain role">${ROLES[server.role]}</span>`}
    <span class="health ${state}" role="status">${STATES[state]}</span>
    <${Button} class="quiet" onClick=${endSession}>Sign out<//>
  </header>`;
}

function Outage() {
  const { state, problem, server } = health.value;
  const since = server && ` What you see is from ${clockTime(Date.parse(server.now))} UTC.`;
  if (state === "down") {
    return html`<p class="outage" role="alert">${sentence(problem.message)}${since}</p>`;
  }
  return html`<p class="outage" role="alert">
    The server now has another store, or an empty one.${since}
    <${Button} onClick=${() => location.reload()}>Show the new store<//>
  </p>`;
}

function Console() {
  const { name, parameters } = useStore(route);
  const isStale = isCutOff(useStore(health));
  const main = useRef(null);
  useEffect(() => void watchHealth(), []);
  useScrollMemory(main, "page");
  useStore(nodes);
  const loading = usePoll("nodes", loadNodes, NODES_POLL_MS);

  const shown = VIEWS.get(name) ?? VIEWS.get("");
  return html`
    <${TopBar} shown=${shown} />
    ${isStale && html`<${Outage} />`}
    <${Trouble} polls=${[loading]} />
    <main ref=${main} class=${classes(isStale && "stale")}>
      <div><${shown.View} parameters=${parameters} /></div>
    </main>
    <${Dialogs} />
    <${Toasts} />
  `;
}

function App() {
  const { token, isRefused } = useStore(session);
  const linked = useStore(linkedToken);
  if (linked !== null || !token) return html`<${SignIn} key=${linked} linked=${linked} />`;
  return html`<${Console} />${isRefused && html`<${SignInAgain} />`}`;
}

render(html`<${App} />`, document.getElementById("app"));
