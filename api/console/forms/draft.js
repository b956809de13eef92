// What a form holds: a request's body, in which each part that the user has touched is `Typed`.
// The rest goes back as it came. Paths are those of the API's errors, such as inputNodes[0].topic.

import { Problem } from "../lib/http.js";
import { Raw } from "../lib/json.js";
import { createContext, useContext, useState } from "../lib/ui.js";

export const FormContext = createContext(null);

/** `entry` is what its control shows. `convert` makes the value, or throws to say what is wrong. */
class Typed {
  constructor(entry, convert) {
    Object.assign(this, { entry, convert });
  }
}

const stepsOf = (path) => path.match(/[^.[\]]+/g);

const valueAt = (draft, path) => stepsOf(path).reduce((part, step) => part?.[step], draft);

function withValue(part, [step, ...rest], value) {
  if (step === undefined) return value;
  const changed = withValue(part?.[step], rest, value);
  return Array.isArray(part) ? part.with(step, changed) : { ...part, [step]: changed };
}

/** The values. Throws a `Problem` for the first that cannot be made. */
export function resolve(part, path = "") {
  if (part instanceof Typed) {
    try {
      return part.convert(part.entry);
    } catch (error) {
      throw new Problem({ field: path, detail: error.message });
    }
  }
  if (Array.isArray(part)) return part.map((item, place) => resolve(item, `${path}[${place}]`));
  if (!part || typeof part !== "object" || part instanceof Raw) return part;
  const inner = ([name, item]) => [name, resolve(item, path ? `${path}.${name}` : name)];
  return Object.fromEntries(Object.entries(part).map(inner));
}

export function useForm(initial) {
  const [start] = useState(initial);
  const [draft, setDraft] = useState(start);
  const [problem, setProblem] = useState(null);
  function set(path, value) {
    setDraft((before) => withValue(before, stepsOf(path), value));
    setProblem(null);
  }
  return { draft, set, problem, setProblem, isDirty: draft !== start };
}

/** A part of the draft that its control sets as it is. */
export function useValue(path) {
  const { draft, set } = useContext(FormContext);
  return [valueAt(draft, path), (value) => set(path, value)];
}

/** A part whose control has another form of it, which `show` makes and `convert` reads. */
export function useEntry(path, show, convert) {
  const [value, setValue] = useValue(path);
  const entry = value instanceof Typed ? value.entry : show(value);
  return [entry, (typed) => setValue(new Typed(typed, convert))];
}
