// JSON that keeps users' data as it was written. JSON.parse alone would round big integers,
// turn 19.90 into 19.9 and reorder keys that look like numbers.

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
// Users choose the keys in these objects, so a key there says nothing about its value.
const MAPS = new Set(["statuses", "headers", "forms"]);

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** A JSON value, held as its text. */
export class Raw {
  constructor(text) {
    this.text = text;
  }

  /** Throws a SyntaxError unless the text is one JSON value. */
  static checked(text) {
    JSON.parse(text);
    return new Raw(text.match(TOKENS).join(""));
  }

  get isNull() {
    return this.text === "null";
  }

  /** An object's fields or an array's items, each as `Raw`. Any other value has none. */
  parts() {
    return opens(this.text[0]) ? read(this.text, () => true) : null;
  }

  /** The text, cut after each comma between values. */
  pieces() {
    const pieces = [""];
    for (const token of this.text.match(TOKENS)) {
      pieces[pieces.length - 1] += token;
      if (token === ",") pieces.push("");
    }
    return pieces;
  }

  indented() {
    const tokens = this.text.match(TOKENS);
    let depth = 0;
    const newLine = (step) => `\n${"  ".repeat((depth += step))}`;
    const spaced = (token, place) => {
      if (opens(token)) return closes(tokens[place + 1]) ? token : token + newLine(1);
      if (closes(token)) return opens(tokens[place - 1]) ? token : newLine(-1) + token;
      if (token === ",") return token + newLine(0);
      return token === ":" ? ": " : token;
    };
    return tokens.map(spaced).join("");
  }
}

/** A parser for which the fields of these names hold users' data, and become `Raw`. */
export const parserKeeping =
  (...names) =>
  (text) =>
    read(text, (name, parent) => names.includes(name) && !MAPS.has(parent));

function read(text, staysRaw) {
  const tokens = text.match(TOKENS);
  let at = 0;

  function raw() {
    const start = at;
    let depth = 0;
    do {
      depth += opens(tokens[at]) - closes(tokens[at]);
      at += 1;
    } while (depth > 0 && at < tokens.length);
    return new Raw(tokens.slice(start, at).join(""));
  }

  function listOf(readOne) {
    const items = [];
    while (!closes(tokens[at])) {
      items.push(readOne());
      if (tokens[at] === ",") at += 1;
    }
    at += 1;
    return items;
  }

  function field(parent) {
    const name = JSON.parse(tokens[at]);
    at += 2;
    return [name, member(name, parent)];
  }

  const member = (name, parent) => (staysRaw(name, parent) ? raw() : value(name));

  function value(name) {
    const token = tokens[at++];
    if (token === "{") return Object.fromEntries(listOf(() => field(name)));
    return token === "[" ? listOf(() => member(null, name)) : JSON.parse(token);
  }

  return value(null);
}

export function stringify(value) {
  if (value instanceof Raw) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringify)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const fields = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${fields.map(([name, item]) => `${JSON.stringify(name)}:${stringify(item)}`)}}`;
}

/** As one would type it into a field: a string has no quotes, and nothing is empty. */
export function asText(value) {
  if (!(value instanceof Raw)) return String(value ?? "");
  return value.text.startsWith('"') ? JSON.parse(value.text) : value.text;
}
