// Building elements. A string only ever becomes a text node, so no id or payload is read as markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element with these properties. Children that are `false`, `null` or "" are left out. */
export function h(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

const built = new WeakMap();

/** Shows one child for each item. One whose key stays is left alone, with its focus and selection. */
export function sync(parent, items, keyOf, build) {
  const [before, now] = [built.get(parent) ?? new Map(), new Map()];
  for (const item of items) {
    const key = keyOf(item);
    now.set(key, before.get(key) ?? build(item));
  }
  for (const [key, child] of before) if (!now.has(key)) child.remove();
  let next = parent.firstChild;
  for (const child of now.values()) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  built.set(parent, now);
}
