import { textField } from "../forms/fields.js";
import { request, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { note } from "../lib/parts.js";
import { sentence } from "../lib/words.js";

export function signInView(onSignedIn) {
  const field = textField("token", "Token", "", { empty: "" });
  Object.assign(field.control, { type: "password", required: true, autofocus: true });
  const submit = h("button", { className: "primary" }, "Sign in");

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    const token = field.read().trim();
    try {
      await request("GET", "canvas", { token });
    } catch (problem) {
      const message =
        problem.status === 401
          ? "This server does not know that token."
          : sentence(problem.message);
      field.showProblem({ message }, field.control);
      submit.disabled = false;
      return;
    }
    session.begin(token);
    onSignedIn();
  }

  return h(
    "form",
    { className: "card sign-in", onsubmit },
    h("h1", { className: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "fanin"),
    field.element,
    submit,
    note(
      "Use a token from ",
      h("code", {}, "FANIN_TOKENS"),
      ", or the one in the file that ",
      h("code", {}, "fanin serve"),
      " named when it started.",
    ),
  );
}
