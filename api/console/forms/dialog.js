// Dialogs. They stand apart from the views, so that neither Back nor an update takes one away.

import { Button } from "../lib/parts.js";
import { route } from "../lib/routes.js";
import {
  Store,
  classes,
  createContext,
  html,
  useContext,
  useEffect,
  useLayoutEffect,
  useListener,
  useRef,
  useState,
  useStore,
} from "../lib/ui.js";
import { sentence } from "../lib/words.js";
import { FormContext, resolve } from "./draft.js";

const dialogs = new Store([]);
const Removal = createContext(null);

/** `Form` is a component that draws a `Dialog`. */
export const openDialog = (Form, props) => dialogs.set([...dialogs.value, { Form, props }]);

export function Dialogs() {
  const one = (own) =>
    html`<${Removal.Provider}
      key=${own} value=${() => dialogs.set(dialogs.value.filter((other) => other !== own))}
    >
      <${own.Form} ...${own.props} />
    <//>`;
  return useStore(dialogs).map(one);
}

/** The problem at the innermost field that it is about, or with no path if there is none. */
function placed(dialog, { field = "", message }) {
  const [path] = [...dialog.querySelectorAll("[data-path]")]
    .map((element) => element.dataset.path)
    .filter((own) => field?.startsWith(own) && /^($|[.[])/.test(field.slice(own.length)))
    .sort((one, other) => other.length - one.length);
  const isNamed = path && message.startsWith(path);
  const rest = isNamed ? message.slice(path.length).replace(/^(: |\.)/, "") : message;
  return { path, message: rest.replace(/^\[(\d+)\]/, (_, place) => `item ${Number(place) + 1}`) };
}

function reveal(dialog, path) {
  const field = dialog.querySelector(`[data-path="${CSS.escape(path)}"]`);
  for (const section of dialog.querySelectorAll("details")) {
    if (section.contains(field)) section.open = true;
  }
  field.querySelector("input, select, textarea, button")?.focus();
  field.querySelector(".error")?.scrollIntoView({ block: "center" });
}

/**
 * `form` is from `useForm`. `onSubmit` gets its values, and a function by which to say what it is
 * waiting for. If it returns anything, the dialog shows that in place of the form; otherwise it
 * closes. One that is closed meanwhile comes back if it has something to say.
 *
 * One that `isQuestion` holds nothing worth keeping. One that `isBlocked` cannot be submitted.
 */
export function Dialog({ form, title, action, tone = "primary", onSubmit, children, ...props }) {
  const [element, remove] = [useRef(null), useContext(Removal)];
  const [{ isBusy, progress, report, isAsking }, setState] = useState({});
  const { problem } = form;
  const wouldLoseWork = form.isDirty && !report && !props.isQuestion;

  function close() {
    element.current.close();
    if (!isBusy) remove();
  }
  const leave = () => (wouldLoseWork && !isBusy ? setState({ isAsking: !isAsking }) : close());

  async function submit(event) {
    event.preventDefault();
    if (isBusy || report || props.isBlocked) return;
    form.setProblem(null);
    setState({ isBusy: true });
    const say = (text) => setState({ isBusy: true, progress: text });
    try {
      const said = await onSubmit(resolve(form.draft), say);
      if (!said) return close();
      setState({ report: said });
    } catch (failure) {
      form.setProblem(placed(element.current, failure));
      setState({});
    }
    if (!element.current.open) element.current.showModal();
  }

  function onKeyDown(event) {
    // The browser would let only the first of two presses be refused as a "cancel".
    if (event.key !== "Escape" || event.isComposing) return;
    event.preventDefault();
    leave();
  }
  const onCancel = (event) => {
    event.preventDefault();
    leave();
  };

  useLayoutEffect(() => element.current.showModal(), []);
  useEffect(() => void (problem?.path && reveal(element.current, problem.path)), [problem]);
  useLayoutEffect(() => route.subscribe(() => wouldLoseWork || isBusy || close()));
  useListener(window, "beforeunload", (event) => {
    if (wouldLoseWork || isBusy) event.preventDefault();
  });

  const buttons = isAsking
    ? html`
        <span role="alert">Discard what you have entered?</span>
        <${Button} key="keep" onClick=${() => setState({})}>Keep editing<//>
        <${Button} key="discard" class="danger" onClick=${close}>Discard<//>
      `
    : html`
        <span class="muted" role="status">${progress}</span>
        <${Button} key="keep" onClick=${leave}>Close<//>
        ${
          !report &&
          html`<button class=${tone} aria-disabled=${isBusy || props.isBlocked}>${action}</button>`
        }
      `;
  return html`<dialog
    ref=${element} aria-label=${title} class=${classes(props.isWide && !report && "wide")}
    onKeyDown=${onKeyDown} onCancel=${onCancel}
    onClose=${() => element.current && wouldLoseWork && !isBusy && element.current.showModal()}
  >
    <form noValidate onSubmit=${submit}>
      <h2>${title}</h2>
      <div class="fields">
        <${FormContext.Provider} value=${form}>${report ?? children}<//>
      </div>
      ${
        problem &&
        !problem.path &&
        html`<p class="banner" role="alert">${sentence(problem.message)}</p>`
      }
      <footer class="tools">${buttons}</footer>
    </form>
  </dialog>`;
}
