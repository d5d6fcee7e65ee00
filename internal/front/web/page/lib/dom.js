// @ts-check
// Makes and updates elements. Text only ever becomes text nodes and attribute values.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly (Leaf | readonly Leaf[])[])[]} Child */
/**
 * Attributes by name. A function is a listener (`onclick`), `style` is an object of CSS
 * properties, true is an empty attribute, and false, null and undefined are none.
 * @typedef {Record<string, string | number | boolean | null | undefined
 *   | Record<string, string | number> | ((event: any) => unknown)>} Attributes
 */

/**
 * Replaces the characters that could hide or reorder text. Tabs and line ends stay.
 * @param {string} text
 */
export function plain(text) {
  return text.replace(/\r\n/g, "\n").replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, "\ufffd");
}

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    if (child instanceof Node) return [child];
    return child === false || child == null || child === "" ? [] : [plain(String(child))];
  });
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} node
 * @param {Attributes | null} attributes
 * @param {Child[]} children
 */
function dress(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (typeof value !== "object") node.setAttribute(name, value === true ? "" : plain(String(value)));
    // The content security policy forbids style attributes, but not this.
    else for (const [property, to] of Object.entries(value)) node.style.setProperty(property, String(to));
  }
  node.append(...nodes(children));
  return node;
}

/**
 * Makes an HTML element: `el("a", {href: "#/tools"}, "Tools")`.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes | null} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function el(tag, attributes = null, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * Makes an SVG element, as el does.
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes | null} [attributes]
 * @param {Child[]} children
 * @returns {SVGElementTagNameMap[T]}
 */
export function svg(tag, attributes = null, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces what an element holds.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/** What each element was last drawn from, as JSON. @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/** @param {Element} parent */
function controls(parent) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a[href], button, input, select, textarea, summary, [tabindex]")]);
}

/**
 * Fills an element with what build makes, unless data is as it was the last time.
 * The focus goes back to the same link, or else to the control in the same place.
 * @template T
 * @param {Element} parent
 * @param {T} data
 * @param {(data: T) => Child} build
 */
export function draw(parent, data, build) {
  const state = JSON.stringify([data]);
  if (drawn.get(parent) === state) return;
  const before = controls(parent);
  const at = before.findIndex((control) => control === document.activeElement);
  fill(parent, build(data));
  drawn.set(parent, state);
  if (at < 0) return;
  const after = controls(parent);
  const href = before[at].getAttribute("href");
  const same = href ? after.filter((control) => control.getAttribute("href") === href) : after;
  (same.includes(after[at]) ? after[at] : same[0])?.focus({ preventScroll: true });
}

/** The children that drawList made, by key. @type {WeakMap<Element, Map<string, Element>>} */
const listed = new WeakMap();

/**
 * Gives an element one child for each item. The child of an unchanged item is left
 * alone, with its focus, selection and input.
 * @template T
 * @param {Element} parent
 * @param {readonly T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => Element} build
 */
export function drawList(parent, items, keyOf, build) {
  const focused = document.activeElement;
  const before = listed.get(parent);
  /** @type {Map<string, Element>} */
  const after = new Map();
  let refocus = focused;
  for (const item of items) {
    const state = JSON.stringify(item);
    const old = before?.get(keyOf(item));
    const child = old && drawn.get(old) === state ? old : build(item);
    if (old && old !== child && old.contains(focused)) {
      refocus = controls(child)[controls(old).findIndex((control) => control === focused)];
    }
    drawn.set(child, state);
    after.set(keyOf(item), child);
  }
  listed.set(parent, after);
  const wanted = new Set(after.values());
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  if (refocus instanceof HTMLElement && refocus !== document.activeElement) refocus.focus({ preventScroll: true });
}
