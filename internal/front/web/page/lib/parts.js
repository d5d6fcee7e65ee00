// @ts-check
// The pieces that views are made of. Their looks are in style.css.

import { el, svg } from "./dom.js";
import { nameOf } from "./format.js";
import { Problem } from "./op.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * A view's title, and a line that says what it shows.
 * @param {Child} title
 * @param {Child} [lead]
 */
export function heading(title, lead) {
  return el("header", { class: "heading" }, el("h1", null, title), lead && el("p", null, lead));
}

/**
 * @param {Child} title none if empty
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return el("section", { class: "card" }, title && el("h2", null, title), ...children);
}

/**
 * @param {Child} text
 * @param {"" | "accent" | "good" | "warn" | "bad"} [tone]
 */
export function badge(text, tone = "") {
  return el("span", { class: `badge ${tone}` }, text);
}

/**
 * One large figure. Several go in an element of the class "stats".
 * @param {Child} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function stat(label, value, note) {
  return el("div", { class: "stat" }, el("span", null, label), el("strong", null, value), note && el("small", null, note));
}

/**
 * Text in which `commands` are set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, i) => (i % 2 ? el("code", null, part) : part));
}

/**
 * Says that there is nothing to show, and what to do next.
 * @param {string} title
 * @param {string} next which may have `commands`
 */
export function empty(title, next) {
  const arch = svg("svg", { viewBox: "0 0 48 48", "aria-hidden": "true" },
    svg("path", { d: "M5 42h38M11 42V24c0-8 8-11 13-18 5 7 13 10 13 18v18M19 42V29a5 5 0 0 1 10 0v13" }));
  return el("div", { class: "empty" }, arch, el("h2", null, title), el("p", null, prose(next)));
}

/**
 * Shows what was thrown, with its hint.
 * @param {unknown} error
 */
export function failure(error) {
  return el("div", { class: "notice bad" },
    el("strong", null, error instanceof Error ? error.message : String(error)),
    error instanceof Problem && error.hint && el("p", null, prose(error.hint)));
}

/**
 * A key's name, as a link to its standing.
 * @param {import("./format.js").Who} key
 */
export function who(key) {
  return el("a", { class: key.name ? "who" : "who mono", href: `#/standing/${encodeURIComponent(key.key)}`, title: key.key }, nameOf(key));
}

/** A column's title, or that and its cells' class, such as "num". @typedef {string | {title: string, class: string}} Column */

/** @param {Column} column */
function described(column) {
  return typeof column === "string" ? { title: column, class: null } : column;
}

/**
 * A table that folds at phone width. Its body is filled with what row makes.
 * @param {Column[]} columns
 * @param {HTMLTableSectionElement} body
 */
export function table(columns, body) {
  const titles = columns.map(described).map((column) => el("th", { scope: "col", class: column.class }, column.title));
  return el("table", { class: "fold" }, el("thead", null, el("tr", null, titles)), body);
}

/**
 * @param {Column[]} columns
 * @param {Child[]} cells
 */
export function row(columns, cells) {
  return el("tr", null, columns.map(described).map((column, i) =>
    el("td", { "data-label": column.title, class: column.class }, el("div", null, cells[i]))));
}

/**
 * Names and their values. Those without a value are left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  return el("dl", { class: "facts" }, pairs.map(([name, value]) => (value || value === 0) && [el("dt", null, name), el("dd", null, value)]));
}
