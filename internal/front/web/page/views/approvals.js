// @ts-check
// The questions that wait for the operator.

import { draw, drawList, el, fill } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, empty, failure, heading } from "../lib/parts.js";

/**
 * @typedef {{id: string, kind: string, summary: string, agent?: string, time: string, subject: string, detail?: any, gone?: boolean}} Approval
 * @typedef {"approve" | "deny"} Verb
 */

/** How many questions that no longer wait keep their places. */
const maxGone = 200;

const titles = new Map([
  ["offer", "Send this offer?"],
  ["accept", "Accept this offer?"],
  ["deal", "Sign this deal?"],
  ["device", "Let this device in?"],
  ["registration", "Let this party negotiate?"],
]);

/**
 * @param {Approval} approval
 * @param {() => void} onanswer is called before the answer is sent
 */
function question(approval, onanswer) {
  const { id, kind, summary, agent, time, subject, detail } = approval;
  const trouble = el("div", { role: "alert" });
  const buttons = el("div", { class: "inline answer", role: "status", tabindex: -1 },
    el("button", { type: "button", class: "primary", value: "approve", onclick: () => answer("approve") }, "Approve"),
    el("button", { type: "button", value: "deny", onclick: () => answer("deny") }, "Deny"));
  if (approval.gone) fill(buttons, badge("No longer waits"));
  let sending = false;

  /** @param {Verb} verb */
  async function answer(verb) {
    if (sending) return;
    sending = true;
    onanswer();
    buttons.querySelectorAll("button").forEach((button) => (button.ariaDisabled = "true"));
    try {
      await op(verb, { id });
      if (buttons.contains(document.activeElement)) buttons.focus({ preventScroll: true });
      fill(buttons, verb === "approve" ? badge("Approved", "good") : badge("Denied", "bad"));
      fill(trouble);
    } catch (error) {
      buttons.querySelectorAll("button").forEach((button) => (button.ariaDisabled = null));
      fill(trouble, failure(error));
    }
    sending = false;
    dispatchEvent(new Event("refresh"));
  }

  return el("article", { class: "card stack question", "data-id": id },
    el("header", { class: "inline spread" },
      el("h2", null, titles.get(kind) ?? kind),
      el("span", { class: "inline muted small" }, agent && badge(`asked by ${agent}`), el("time", { datetime: time }, when(time)))),
    el("p", null, summary.charAt(0).toUpperCase(), summary.slice(1)),
    detail && el("details", { class: "small" }, el("summary", null, "Exactly what you would approve"),
      el("pre", { tabindex: 0 }, JSON.stringify(detail, null, 2))),
    trouble,
    el("footer", { class: "inline spread" }, buttons,
      detail?.session === subject && el("a", { href: `#/negotiations/${encodeURIComponent(subject)}` }, "Read the negotiation")));
}

/** @type {import("../app.js").View} */
export default {
  title: "Approvals",
  async open(root) {
    const none = el("div"), list = el("div", { class: "stack" });
    // An answered question keeps its place, so that the next one does not slide under the pointer.
    /** @type {Map<string, Approval>} */
    const answered = new Map();
    // So does one that was withdrawn or replaced, or its asker could swap it just before the click.
    /** @type {Approval[]} */
    let shown = [];

    async function refresh() {
      /** @type {Approval[]} */
      const waiting = (await op("approvals")) ?? [];
      const waits = new Set(waiting.map(({ id }) => id));
      const gone = shown.filter(({ id }) => !waits.has(id)).slice(0, maxGone).map((approval) => ({ ...approval, gone: true }));
      shown = [...gone, ...waiting];
      const all = [...shown.filter(({ id }) => !answered.has(id)), ...answered.values()]
        .sort((a, b) => Date.parse(a.time) - Date.parse(b.time) || a.id.localeCompare(b.id));
      draw(none, all.length === 0, (nothing) => nothing && empty("Nothing waits for you",
        "When an agent needs your word on a deal, or a device asks to join, it shows here. `souk agent add NAME` sets up an agent."));
      drawList(list, all, ({ id }) => id, (approval) => question(approval, () => answered.set(approval.id, approval)));
    }

    await refresh();
    root.append(heading("Approvals", "None of this happens until you say so."), none, list);
    return refresh;
  },
};
