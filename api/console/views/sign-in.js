import { api } from "../lib/api.js";
import { Problem, beginSession } from "../lib/http.js";
import { useTitle } from "../lib/parts.js";
import { amend } from "../lib/routes.js";
import { Store, html, useEffect, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { sentence } from "../lib/words.js";

/** That of a link such as #token=…, until it has been accepted. */
export const linkedToken = new Store(null);

function takeTokenFromLink() {
  const [, token] = location.hash.match(/^#\/?token=(.*)/) ?? [];
  if (token === undefined) return;
  // It must not stay in the browser's history.
  amend({});
  linkedToken.set(new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token"));
}
takeTokenFromLink();
addEventListener("hashchange", takeTokenFromLink);

async function signIn(given, whose) {
  const token = given.trim();
  const refuse = (detail) => new Problem({ detail });
  if (!token) throw refuse(`${whose} is empty`);
  // A header cannot hold these, and the browser would only say that the request failed.
  const [odd] = token.match(/[^\x20-\xff]/u) ?? [];
  if (/^[“”„‘’]|[“”‘’]$/.test(token)) throw refuse(`${whose} has curly quotes: leave them out`);
  if (odd) {
    const code = odd.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    throw refuse(`${whose} has a character that cannot be sent: ${odd} (U+${code})`);
  }
  await api.status(token).catch((problem) => {
    // The server checks the token before it asks its stores.
    if (problem.status === 503) return;
    if (problem.status !== 401) throw problem;
    const quotes = /^["']|["']$/.test(token) ? ". Try it without its quotes" : "";
    throw refuse(`this server does not know ${whose}${quotes}`);
  });
  beginSession(token);
  linkedToken.set(null);
}

function TokenForm({ linked = null, why }) {
  const [{ isBusy, error }, setState] = useState({ isBusy: linked !== null, error: why });
  function attempt(token, whose) {
    setState({ isBusy: true });
    signIn(token, whose).catch((problem) => setState({ error: sentence(problem.message) }));
  }
  useEffect(() => void (linked !== null && attempt(linked, "the link's token")), []);
  function onSubmit(event) {
    event.preventDefault();
    attempt(event.target.elements.token.value, "that token");
  }
  return html`<form class="sign-in" onSubmit=${onSubmit}>
    <h1 class="brand"><img src="console/icon.svg" alt="" />fanin</h1>
    <div class="field">
      <label for="token">Token</label>
      <input id="token" type="password" required autofocus aria-invalid=${error && "true"} />
      ${error && html`<p class="error" role="alert">${error}</p>`}
    </div>
    <button class="primary" disabled=${isBusy}>Sign in</button>
    <p class="note">
      Use a token from <code>FANIN_TOKENS</code>, or the one in the file that${" "}
      <code>fanin serve</code> named when it started.
    </p>
  </form>`;
}

export function SignIn({ linked }) {
  useTitle("Sign in");
  return html`<div class="card door"><${TokenForm} linked=${linked} /></div>`;
}

/** Over the page, so that a form which is being filled in is still there afterwards. */
export function SignInAgain() {
  const dialog = useRef(null);
  const show = () => dialog.current?.showModal();
  useLayoutEffect(show, []);
  return html`<dialog ref=${dialog} class="door" aria-label="Sign in" onClose=${show}>
    <${TokenForm} why="This server no longer knows your token." />
  </dialog>`;
}
