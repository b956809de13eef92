import { h } from "../lib/dom.js";
import { button } from "../lib/parts.js";
import { sentence } from "../lib/words.js";

/**
 * A form that closes once `submit` has succeeded. If it throws, the first of the `fields` that
 * claims the problem shows it; otherwise the dialog does.
 */
export function openDialog({ title, action, tone = "primary", content, fields = [], submit }) {
  const general = h("p", { className: "banner", role: "alert", hidden: true });
  const confirm = h("button", { className: tone }, action);

  async function onsubmit(event) {
    event.preventDefault();
    general.hidden = confirm.disabled = true;
    for (const field of fields) field.clearProblem();
    try {
      await submit();
      dialog.close();
    } catch (problem) {
      if (!(problem.field && fields.some((field) => field.claim(problem)))) {
        Object.assign(general, { hidden: false, textContent: sentence(problem.message) });
      }
    }
    confirm.disabled = false;
  }

  const dialog = h(
    "dialog",
    { ariaLabel: title, onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit, noValidate: true },
      h("h2", {}, title),
      h("div", { className: "fields" }, content),
      general,
      h(
        "footer",
        { className: "tools" },
        button("Close", () => dialog.close()),
        confirm,
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
