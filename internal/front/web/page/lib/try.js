// @ts-check
// The dialog in which the operator calls a tool.

import { el, fill } from "./dom.js";
import { nameOf, sat } from "./format.js";
import { op, run } from "./op.js";
import { badge, failure } from "./parts.js";

/** @typedef {import("../views/catalogue.js").Listing} Listing */

/** @type {Map<unknown, unknown>} */
const blanks = new Map(Object.entries({ string: "", number: 0, integer: 0, boolean: false, array: [], object: {} }));

/**
 * Parameters to start from: those that the tool's schema, which may be anything, requires.
 * @param {any} schema
 */
function outline(schema) {
  const required = Array.isArray(schema?.required) ? schema.required.filter((/** @type {unknown} */ name) => typeof name === "string") : [];
  const members = required.map((/** @type {string} */ name) => [name, blanks.get(schema.properties?.[name]?.type) ?? null]);
  return members.length > 0 ? JSON.stringify(Object.fromEntries(members), null, 2) : "";
}

/** @param {string} text */
function base64(text) {
  return btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));
}

/** @param {import("./op.js").Answer} answer */
function outcome({ response, output, truncated, problem }) {
  const receipt = response?.receipt;
  return [
    problem && failure(problem),
    (output || !problem) && el("pre", { tabindex: 0, "aria-label": "Result" }, output || "The tool wrote nothing."),
    truncated && el("p", { class: "muted small" }, "This is only the start. ", el("code", null, "souk call"), " gives all of a result."),
    receipt && el("div", { class: "inline" },
      !problem && badge("done", "good"),
      el("span", { class: "muted" }, Number(receipt.amount) > 0 ? `It cost ${sat(receipt.unit === "msat" ? receipt.amount / 1000 : receipt.amount)}.` : "It was free."),
      el("a", { href: `#/receipt/${encodeURIComponent(receipt.id)}` }, "See the receipt")),
  ];
}

/**
 * Opens the dialog. A call that costs something is quoted first, and made at a second
 * press. Closing the dialog, or leaving its view, cancels a call that still runs.
 * @param {HTMLElement} root
 * @param {Listing} listing
 */
export function tryTool(root, listing) {
  const start = outline(listing.schema);
  const body = el("textarea", { name: "input", rows: 3, spellcheck: "false", autofocus: !start });
  const params = el("textarea", { name: "params", rows: Math.min(8, start.split("\n").length + 1), spellcheck: "false", placeholder: "{}", autofocus: !!start }, start);
  const submit = el("button", { class: "primary" }, "Run");
  const result = el("div", { class: "stack result", role: "status" });
  const closed = new AbortController();
  /** The most that the operator has been told that this call costs. */
  let told = 0;

  async function call() {
    const request = { tool: `${listing.tool}@${listing.provider}`, params: params.value.trim(), ...(body.value && { has_body: true, data: base64(body.value) }) };
    const agreed = told;
    told = 0;
    const { ceiling } = await op("quote", request);
    if (Number(ceiling) <= agreed) return outcome(await run("call", { ...request, max_cost: ceiling }, closed.signal));
    told = Number(ceiling);
    return el("div", { class: "notice warn" }, `This call costs at most ${sat(ceiling)}. Nothing is paid yet.`);
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true"; // which, unlike disabled, keeps the focus
    fill(submit, "Running…");
    fill(result, await call().catch(failure));
    fill(submit, told ? `Pay up to ${sat(told)} and run` : "Run");
    submit.ariaDisabled = null;
  }

  // The second half of a double click must not agree to the price that the first half asked for.
  submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  submit.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault()); // nor a held key
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", { class: "card", "aria-labelledby": "trying" },
    el("form", { class: "stack", onsubmit },
      el("header", null,
        el("h2", { id: "trying" }, `Try ${listing.tool}`),
        el("p", { class: "muted small" }, "From ", el("bdi", null, nameOf({ key: listing.provider, name: listing.provider_name })))),
      listing.about && el("p", null, listing.about),
      el("label", { class: "field" }, "Input", body),
      el("label", { class: "field" }, "Parameters, as JSON", params),
      listing.schema && el("details", { class: "small" }, el("summary", null, "The parameters that it takes"),
        el("pre", { tabindex: 0 }, JSON.stringify(listing.schema, null, 2))),
      el("div", { class: "inline" }, submit, el("button", { type: "button", onclick: () => dialog.close() }, "Close")),
      result));
  closed.signal.addEventListener("abort", () => dialog.remove());
  dialog.addEventListener("close", () => closed.abort());
  addEventListener("hashchange", () => closed.abort(), { signal: closed.signal });
  root.append(dialog);
  dialog.showModal();
}
