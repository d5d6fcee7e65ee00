// @ts-check
// The negotiations, and each as a conversation.

import { draw, drawList, el, fill } from "../lib/dom.js";
import { count, nameOf, when } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, card, empty, facts, heading, prose, row, table, who } from "../lib/parts.js";

/**
 * @typedef {import("../lib/dom.js").Child} Child
 * @typedef {{id: string, status: string, as: string, with: string, name?: string, party: string, http: boolean, url?: string,
 *   sandbox: boolean, agent?: string, opened: string, updated: string, events: number, unsent: number, offer?: number,
 *   offer_by?: string, expired?: boolean, accepted_by?: string, countersigned?: boolean, deal?: string, trouble?: string}} Session
 * @typedef {{sku?: string, description: string, quantity: number, unit: string, unit_price: number, currency: string, term_months?: number}} Line
 * @typedef {{currency: string, term_months: number, expires_at: string, line_items: Line[], total_annual?: number,
 *   conditions?: string[], notes?: string}} Offer
 * @typedef {{kind: string, payload: any, seq?: number, actor?: string, at?: string, refusal?: string}} Event a draft has no seq
 * @typedef {{session: Session, name?: string, log: {events: Event[]}, drafts: Event[], overreach: {seq: number, what: string}[], stale?: string}} Transcript
 * @typedef {Event & {mine: boolean, side: string, before?: Offer, stands: boolean, overreach: string[]}} Turn
 */

/** How many negotiations, or events of one, are shown at first and by each press for more. */
const batch = 100;
/** Reading a log asks the other side for news, so an unchanged one is read this seldom, in ms. */
const askEvery = 30_000;

/** @type {Record<string, string>} */
const verbs = {
  session_open: "opened, with a mandate", envelope: "declared a mandate", offer: "offered", counter_offer: "countered",
  message: "said", decline: "declined", session_close: "closed the negotiation",
};

/** @type {Record<string, string>} */
const authorities = {
  none: "may make no offer",
  propose_only: "may make offers, and accept none",
  bind_with_human_approval: "may make offers, and accept one if a person approves",
};

/** @param {string} [actor] */
const sideOf = (actor) => (actor === "buyer" ? "buyer" : "vendor");

/**
 * The other side, by what is proved of it and not by what it calls itself.
 * @param {Session} s
 */
const counterpart = (s) => `${s.url || nameOf({ key: s.with, name: s.name })}${s.sandbox ? " (sandbox)" : ""}`;

/**
 * Where a negotiation stands: in brief, in which tone, and with what can be done next.
 * @param {Session} s
 * @returns {[string, "" | "accent" | "good" | "warn" | "bad", string]}
 */
function stateOf(s) {
  const id = s.id.slice(0, 8).replace(/[^\w-]/g, "?"); // a host picks it, and here it is part of a command
  const accept = `\`souk negotiate accept ${id} --offer ${s.offer}\``;
  if (s.status === "broken") return ["broken off", "bad", "The two sides hold different logs, so nothing more is sent or taken."];
  if (s.status === "agreed") return ["agreed", "good", "Both sides have signed the deal. `souk deals` shows what remains of it."];
  if (s.status === "closed") return ["closed", "", "It is closed, with no deal."];
  if (s.expired) return ["the offer has expired", "warn", `The offer in event ${s.offer} can no longer be signed for.`];
  if (s.countersigned) return ["signed by both", "", "The deal binds once the other side has your signature, unless it has taken back its own by then."];
  if (s.status === "accepted" && s.accepted_by === s.as) return ["signed by you", "", "The deal binds once the other side signs too."];
  if (s.status === "accepted") return ["signed by them", "accent", `The other side has signed the deal. ${accept} signs it too.`];
  if (!s.offer) return ["open", "", `No offer stands. Make one with \`souk negotiate offer ${id} --tool TOOL --quantity N --price P\`.`];
  if (s.offer_by === s.as) return ["your offer stands", "", "It is for the other side to answer."];
  if (s.http) return ["their offer stands", "accent", "ANP has no acceptance, so over HTTP there is no deal to sign."];
  return ["their offer stands", "accent", `${accept} signs a deal for it, and \`souk negotiate counter ${id} --price P\` answers it.`];
}

/** @param {Session} s */
function badges(s) {
  const [brief, tone] = stateOf(s);
  return el("span", { class: "inline" }, badge(brief, tone), s.unsent > 0 && badge(`${s.unsent} unsent`, "warn"));
}

/**
 * A term, marked if it is not what it was.
 * @param {string} now
 * @param {string | undefined} was
 */
function term(now, was) {
  return was === undefined || was === now ? now : [was && [el("del", null, was), " "], now && el("ins", null, now)];
}

/** @param {number} n */
const figure = (n) => n.toLocaleString("en", { maximumSignificantDigits: 17 });

/**
 * An offer in words, by a name for each term. Lines are named by sku, or else by description.
 * @param {Offer} o
 */
function termsOf(o) {
  /** @type {Map<string, [string, string]>} */
  const terms = new Map();
  /** @type {Map<string, number>} */
  const seen = new Map();
  for (const l of o.line_items) {
    const name = l.sku || l.description;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    const line = `${seen.get(name)} ${name}`;
    terms.set(`item ${line}`, ["Item", l.sku && l.sku !== l.description ? `${l.sku} (${l.description})` : name]);
    terms.set(`quantity ${line}`, ["Quantity", `${figure(l.quantity)} × ${l.unit}`]);
    terms.set(`price ${line}`, ["Price of each", `${figure(l.unit_price)} ${l.currency === "SAT" ? "sat" : l.currency}`]);
    if (l.term_months) terms.set(`term ${line}`, ["Its term", count(l.term_months, "month")]);
  }
  terms.set("term", ["Term", count(o.term_months, "month")]);
  if (o.total_annual !== undefined) terms.set("total", ["Annual total", `${figure(o.total_annual)} ${o.currency}`]);
  for (const condition of o.conditions ?? []) terms.set(`condition ${condition}`, ["Condition", condition]);
  return terms;
}

/**
 * All of an offer, with what differs from the one before marked.
 * @param {Offer} o
 * @param {Offer} [before]
 */
function offer(o, before) {
  const now = termsOf(o);
  const was = before ? termsOf(before) : now;
  /** @type {[string, Child][]} */
  const pairs = [...new Map([...now, ...[...was].filter(([name]) => !now.has(name))])].map(([name, [label]]) =>
    [label, term(now.get(name)?.[1] ?? "", was.get(name)?.[1] ?? "")]);
  return [facts([...pairs, ["Expires", when(o.expires_at)]]), quote(o.notes)];
}

/** @param {string} [text] */
const quote = (text) => text && el("p", { class: "words", dir: "auto" }, text);

/**
 * @param {{party: string, agent: {name: string}, offer_authority: string, may_discuss: string[], may_disclose: string[],
 *   will_not_disclose?: string[], human_contact?: string}} m
 */
function mandate(m) {
  return el("details", null,
    el("summary", null, "The agent ", authorities[m.offer_authority]),
    facts([
      ["For", m.party], ["AI agent", m.agent.name], ["May discuss", m.may_discuss.join("; ")], ["May disclose", m.may_disclose.join("; ")],
      ["Will not disclose", m.will_not_disclose?.join("; ")], ["Contact", m.human_contact],
    ]));
}

/**
 * @param {Turn} turn
 * @returns {Child}
 */
function content({ kind, payload: p, before }) {
  switch (kind) {
    case "session_open":
      return mandate(p.envelope);
    case "envelope":
      return mandate(p);
    case "offer":
    case "counter_offer":
      return offer(p, before);
    case "message":
      return [p.subject && el("strong", null, p.subject), quote(p.body)];
    default:
      return quote(p?.reason);
  }
}

/** @param {Turn} t */
function turn(t) {
  const said = content(t);
  return el("li", { class: `turn ${!said ? "aside" : t.mine ? "mine" : "theirs"} ${t.seq ? "" : "draft"}` },
    el("div", { class: "small muted" },
      el("strong", null, t.mine ? "You" : `The ${t.side}`), ` ${verbs[t.kind]} `, t.at && el("span", { class: "stamp" }, `${when(t.at)} · event ${t.seq}`)),
    said && el("div", { class: "bubble" }, said),
    t.stands && badge("this offer stands", "accent"),
    !t.seq && badge(t.refusal ? `Refused, and not in the log: ${t.refusal}` : "Not in the log yet: it goes when the other side is back", "warn"),
    t.overreach.map((what) => badge(`Overreach: ${what}`, "bad")));
}

/**
 * The events of a negotiation and then its drafts, each with what it takes to draw it.
 * @param {Transcript} t
 * @returns {Turn[]}
 */
function turnsOf({ session: s, log, drafts, overreach }) {
  /** @type {Offer | undefined} */
  let last;
  /** @type {string[][]} */
  const flags = [];
  for (const flag of overreach) (flags[flag.seq] ??= []).push(flag.what);
  return [...log.events, ...drafts].map(({ kind, payload, seq, actor = s.as, at, refusal }) => {
    const offers = kind === "offer" || kind === "counter_offer";
    const before = offers ? last : undefined;
    if (offers && seq) last = payload;
    return {
      kind, payload, seq, at, refusal, before, mine: actor === s.as, side: sideOf(actor),
      stands: s.status === "open" && !s.expired && seq !== undefined && seq === s.offer,
      overreach: flags[seq ?? 0] ?? [],
    };
  });
}

/**
 * @param {HTMLElement} root
 * @param {string} id or the start of one
 */
async function conversation(root, id) {
  /** @type {Transcript} */
  let t;
  let shown = batch, asked = 0, known = "";
  const head = el("div");
  const turns = el("ol", { class: "conversation" });
  const state = el("div", { class: "stack", role: "status" });
  const earlier = el("button", { type: "button", onclick: () => { shown += batch; show(); } }, "Show earlier events");

  function show() {
    const s = { ...t.session, name: t.name };
    const all = turnsOf(t);
    draw(head, [counterpart(s), s.party], () => heading(["Negotiation with ", s.http ? counterpart(s) : who({ key: s.with, name: s.name })], [
      `You are the ${sideOf(s.as)}. `, s.agent && `Your agent ${s.agent} opened it. `, s.party && ["The other side calls itself ", el("q", null, el("bdi", null, s.party)), "."]]));
    earlier.hidden = all.length <= shown;
    drawList(turns, all.slice(-shown), (one) => String(one.seq ?? `draft ${all.indexOf(one)}`), turn);
    draw(state, [stateOf(s), s.trouble, t.stale], () => {
      const [brief, tone, next] = stateOf(s);
      return [
        el("div", { class: `notice ${tone}` }, el("strong", null, brief[0].toUpperCase(), brief.slice(1)), el("p", null, prose(next))),
        s.trouble && el("p", { class: "notice bad" }, `Trouble: ${s.trouble}`),
        t.stale && el("p", { class: "notice warn" }, `There may be more, since the other side could not be asked: ${t.stale}`),
      ];
    });
  }

  async function refresh() {
    /** @type {Session[]} */
    const all = await op("negotiations");
    const brief = JSON.stringify(all.filter((s) => s.id.toLowerCase().startsWith(id.toLowerCase())));
    if (brief === known && Date.now() - asked < askEvery) return;
    t = await op("watch-negotiation", { id });
    [known, asked] = [brief, Date.now()];
    show();
  }

  await refresh();
  fill(root, el("a", { class: "back", href: "#/negotiations" }, "← Negotiations"), head, card(null, el("div", { class: "stack talk" }, earlier, turns, state)));
  return refresh;
}

/** @param {HTMLElement} root */
async function list(root) {
  const columns = ["With", "You are", "State", { title: "Events", class: "num" }, { title: "Updated", class: "num" }];
  /** @type {Session[]} */
  let all = [];
  let shown = batch;
  const body = el("tbody");
  const more = el("button", { type: "button", onclick: () => { shown += batch; show(); } }, "Show more");
  const some = card(null, table(columns, body), more);
  const none = empty("No negotiations yet",
    "A deal that both sides sign sets the price of your calls. Write a mandate with `souk negotiate starter --as buyer`, and see `souk help negotiate` for the rest.");
  some.classList.add("sessions");

  function show() {
    [some.hidden, none.hidden, more.hidden] = [all.length === 0, all.length > 0, all.length <= shown];
    drawList(body, all.slice(0, shown), (s) => s.id, (s) => row(columns, [
      el("a", { href: `#/negotiations/${encodeURIComponent(s.id)}` }, counterpart(s)),
      [`the ${sideOf(s.as)}`, s.agent && el("span", { class: "muted" }, `, by ${s.agent}`)],
      badges(s),
      s.events,
      el("time", { class: "muted", datetime: s.updated }, when(s.updated)),
    ]));
  }

  async function refresh() {
    all = await op("negotiations");
    all.sort((a, b) => Date.parse(b.updated) - Date.parse(a.updated));
    show();
  }

  await refresh();
  fill(root, heading("Negotiations", "Talks about price, each in a log that both sides sign."), some, none);
  return refresh;
}

/** @type {import("../app.js").View} */
export default {
  title: "Negotiations",
  open: (root, [id]) => (id ? conversation(root, id) : list(root)),
};
