// @ts-check
// Where a key stands with this node, and the parts that add up to it.

import { draw, el, fill } from "../lib/dom.js";
import { nameOf } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, card, empty, heading, prose, stat, who } from "../lib/parts.js";

/**
 * @typedef {import("../lib/format.js").Who} Who
 * @typedef {{weight: number, rater?: Who, said: string, tags?: string[], why?: string}} Part
 * @typedef {Who & {policy: string, standing: number, ratings: number, uncounted: number, calls: {ok: number, failed: number, ms?: number},
 *   blocked?: boolean, scale: string, parts: Part[], not_counted: string[]}} Standing
 */

/** What counts under each policy. @type {Record<string, string>} */
const counts = {
  voice: "What counts is your own experience, and the ratings of keys that you trust, of members, and of those that they vouch for.",
  ahp: "Anyone's rating counts by the money that was settled, which a provider can fake.",
};

/**
 * A weight with its sign, and at least two digits that count.
 * @param {number} weight
 */
function signed(weight) {
  const size = Math.abs(weight);
  return size === 0 ? "0" : `${weight < 0 ? "−" : "+"}${size < 0.01 ? size.toPrecision(2) : size.toFixed(3)}`;
}

/** @param {string} words */
function capital(words) {
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** @param {Standing} s */
function reasons({ standing, parts }) {
  const largest = Math.max(Math.abs(standing), ...parts.map((part) => Math.abs(part.weight))) || 1;
  /** @param {Part} part */
  const item = ({ weight, rater, said, tags, why }) => el("li", { class: weight < 0 ? "against" : "for" },
    el("div", null,
      el("div", null, rater ? [who(rater), " ", said] : capital(said), tags?.map((tag) => el("span", { class: "badge tag", title: "The rater's tag" }, tag))),
      why && el("div", { class: "small muted" }, rater ? `${capital(why)}.` : prose(`${capital(why)}.`))),
    el("div", { class: "pull", "aria-hidden": "true" }, weight !== 0 && el("div", { style: { width: `${(50 * Math.abs(weight)) / largest}%` } })),
    el("data", { class: "num", value: weight }, signed(weight)));
  return el("ul", { class: "reasons" }, parts.map(item), item({ weight: standing, said: "Its standing" }));
}

/** @param {Standing} s */
function explained(s) {
  return [
    heading(nameOf(s), el("span", { class: "mono" }, s.key)),
    s.blocked && el("div", { class: "notice bad" },
      el("strong", null, "You have blocked it, so it is never called, whatever its standing."), el("p", null, prose("`souk unblock KEY` lifts that."))),
    el("div", { class: "stats" },
      stat("Standing with you", signed(s.standing), s.scale),
      stat("Ratings that count", s.ratings - s.uncounted, `of ${s.ratings} held`),
      stat("Your calls", s.calls.ok + s.calls.failed, s.calls.failed > 0 ? badge(`${s.calls.failed} failed`, "bad") : "none failed"),
      stat("Usual time", s.calls.ms ? `${Math.max(1, Math.round(s.calls.ms)).toLocaleString("en")} ms` : "–", "of a completed call")),
    card("Why it stands there", el("div", { class: "stack" },
      el("p", { class: "muted" }, "The policy is ", el("code", null, s.policy), ". ", counts[s.policy]),
      reasons(s),
      s.not_counted.map((ratings) => el("p", { class: "notice" }, `Not counted: ${ratings}.`)),
      s.ratings === 0 && el("p", { class: "notice" }, prose("This node holds no rating of it. After a call, give one with `souk rate last 4`.")))),
    el("p", null, el("a", { href: `#/ledger/${encodeURIComponent(s.key)}` }, "Its calls in the ledger →")),
  ];
}

/** @type {import("../app.js").View} */
export default {
  title: "Standing",
  async open(root, [key]) {
    if (!key) return fill(root, heading("Standing"), empty("No provider is picked", "Pick one under Network or Tools to see why it stands where it does."));
    const refresh = async () => {
      /** @type {Standing} */
      const s = await op("standing", { key });
      // Ratings fade by the second, so what is compared is what shows.
      const shown = JSON.stringify(s, (_, value) => (typeof value === "number" && !Number.isInteger(value) ? signed(value) : value));
      draw(root, shown, () => explained(s));
    };
    await refresh();
    return refresh;
  },
};
