// @ts-check
// Where a key stands with this node, and the parts that add up to it.

import { draw, el, fill } from "../lib/dom.js";
import { count, nameOf } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, card, empty, heading, prose, stat, who } from "../lib/parts.js";

/**
 * @typedef {import("../lib/format.js").Who} Who
 * @typedef {import("../lib/dom.js").Child} Child
 * @typedef {{rater: string, name?: string, weight: number, voice: number, count: number, own?: boolean,
 *   via?: Who[], member?: boolean, score?: number, tags?: string[], complaint?: boolean}} Reason
 * @typedef {Who & {policy: string, standing: number, ratings: number, because: Reason[], uncounted: number,
 *   voiceless: number, calls: {ok: number, failed: number, ms?: number}, blocked?: boolean}} Standing
 * @typedef {{weight: number, said: Child, why?: Child}} Part
 */

const maxRaters = 20;

/** Each policy's scale, and what counts under it. @type {Record<string, Record<"scale" | "counts" | "voiceless" | "unfit", string>>} */
const policies = {
  voice: {
    scale: "from −1 to 1",
    counts: "What counts is your own experience, and the ratings of keys that you trust, of members, and of those that they vouch for.",
    voiceless: "by keys that have no voice with you",
    unfit: "outdone by the same rater's newer ones, dated in the future, or settled by a gateway that you do not know",
  },
  ahp: {
    scale: "from 0 to 1",
    counts: "Anyone's rating counts by the money that was settled, which a provider can fake.",
    voiceless: "by keys that have settled nothing lately, or are blocked or barred",
    unfit: "with no money behind them, discounted to nothing, or dated in the future",
  },
};

/**
 * A weight with its sign, and at least two digits that count.
 * @param {number} weight
 */
function signed(weight) {
  const size = Math.abs(weight);
  return size === 0 ? "0" : `${weight < 0 ? "−" : "+"}${size < 0.01 ? size.toPrecision(2) : size.toFixed(3)}`;
}

/** @param {Reason} r */
function rated(r) {
  const words = r.count === 1
    ? (r.complaint ? "complained of it" : `rated it ${r.score}/5`)
    : `rated it ${r.count} times, last ${r.complaint ? "with a complaint" : `${r.score}/5`}`;
  return [words, r.tags?.map((tag) => el("span", { class: "badge tag", title: "The rater's tag" }, tag))];
}

/**
 * Why a rater counts.
 * @param {string} policy
 * @param {Reason} r
 */
function heeded(policy, r) {
  if (policy === "ahp") return `It has lately settled ${Number(Math.expm1(r.voice).toFixed(3))} sat.`; // its voice is ln(1 + sat)
  const [first, ...rest] = [...(r.via ?? []), { key: r.rater, name: r.name }].map(nameOf);
  const vouched = rest.map((name) => `, who vouches for ${name}`).join("");
  return `${r.member ? `${first} is a member` : `You trust ${first}`}${vouched}. It has ${Number((100 * r.voice).toPrecision(2))}% of your voice.`;
}

/**
 * The parts of a standing. Their weights add up to it.
 * @param {Standing} s
 * @returns {Part[]}
 */
function partsOf(s) {
  const own = s.because.find((r) => r.own);
  const others = s.because.filter((r) => !r.own);
  const rest = others.slice(maxRaters);
  const sum = (/** @type {Reason[]} */ reasons) => reasons.reduce((weight, r) => weight + r.weight, 0);
  const base = s.standing - sum(s.because);
  const calls = s.calls.ok + s.calls.failed;
  /** @type {Part[]} */
  const parts = [{
    weight: own?.weight ?? 0,
    said: own?.count ? ["You ", rated(own)] : "Your own experience",
    why: calls === 0 ? "You have not called it."
      : `You made ${count(calls, "call")}${s.calls.failed ? `, of which ${s.calls.failed} failed` : ""}.${s.policy === "ahp" ? " Calls alone do not count." : ""}`,
  }];
  for (const r of others.slice(0, maxRaters)) {
    parts.push({ weight: r.weight, said: [who({ key: r.rater, name: r.name }), " ", rated(r)], why: heeded(s.policy, r) });
  }
  if (rest.length > 0) parts.push({ weight: sum(rest), said: count(rest.length, "more rater"), why: prose("`souk standing KEY --json` lists them.") });
  if (s.policy === "ahp" && base > 1e-9) parts.push({ weight: base, said: "To begin with", why: "The scale starts at the worst provider." }); // less is rounding
  return parts;
}

/** @param {Standing} s */
function reasons(s) {
  const parts = partsOf(s);
  const largest = Math.max(Math.abs(s.standing), ...parts.map((part) => Math.abs(part.weight))) || 1;
  /** @param {Part} part */
  const item = ({ weight, said, why }) => el("li", { class: weight < 0 ? "against" : "for" },
    el("div", null, el("div", null, said), why && el("div", { class: "small muted" }, why)),
    el("div", { class: "pull", "aria-hidden": "true" }, weight !== 0 && el("div", { style: { width: `${(50 * Math.abs(weight)) / largest}%` } })),
    el("data", { class: "num", value: weight }, signed(weight)));
  return el("ul", { class: "reasons" }, parts.map(item), item({ weight: s.standing, said: "Its standing" }));
}

/** @param {Standing} s */
function explained(s) {
  const words = policies[s.policy];
  /** @type {[number, string][]} */
  const uncounted = [[s.voiceless, words.voiceless], [s.uncounted - s.voiceless, words.unfit]];
  return [
    heading(nameOf(s), el("span", { class: "mono" }, s.key)),
    s.blocked && el("div", { class: "notice bad" },
      el("strong", null, "You have blocked it, so it is never called, whatever its standing."), el("p", null, prose("`souk unblock KEY` lifts that."))),
    el("div", { class: "stats" },
      stat("Standing with you", signed(s.standing), words.scale),
      stat("Ratings that count", s.ratings - s.uncounted, `of ${s.ratings} held`),
      stat("Your calls", s.calls.ok + s.calls.failed, s.calls.failed > 0 ? badge(`${s.calls.failed} failed`, "bad") : "none failed"),
      stat("Usual time", s.calls.ms ? `${Math.max(1, Math.round(s.calls.ms)).toLocaleString("en")} ms` : "–", "of a completed call")),
    card("Why it stands there", el("div", { class: "stack" },
      el("p", { class: "muted" }, "The policy is ", el("code", null, s.policy), ". ", words.counts),
      reasons(s),
      uncounted.map(([n, why]) => n > 0 && el("p", { class: "notice" }, `Not counted: ${count(n, "rating")} ${why}.`)),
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
