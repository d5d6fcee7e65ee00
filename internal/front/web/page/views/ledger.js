// @ts-check
// What each agent spent against its budget, and the calls, a page at a time.

import { draw, drawList, el, fill, svg } from "../lib/dom.js";
import { count, sat, shortKey, when } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, card, empty, failure, heading, prose, row, stat, table, who } from "../lib/parts.js";

/**
 * @typedef {{hour: string, day: string, total: string, pending: string}} Use
 * @typedef {{agent?: string, per_call: string?, per_hour: string?, per_day: string?, total: string?,
 *   charged: Use, hours: string[], steps: string[], allows: string}} Spender
 * @typedef {{id: string, time: string, role: string, agent: string, with?: import("../lib/format.js").Who,
 *   tool: string, amount: string, error?: string, inputs: number}} Line
 */

/** The times that a chart can cover. Each has the periods of its limit, and the one under way. */
const spans = /** @type {const} */ ({
  day: { series: "hours", limit: "per_day", step: 1, unit: "h", each: "an hour" },
  hour: { series: "steps", limit: "per_hour", step: 5, unit: "min", each: "in 5 min" },
});

const usualAgents = 6;
const columns = ["Time", "Tool", "Call", "With", { title: "Amount", class: "num" }];

/** @param {Spender} s */
const hasBudget = (s) => s.per_hour != null || s.per_day != null || s.total != null;

/**
 * A bar for each period, and a line where the budget would be if it were spread evenly.
 * @param {Spender} s
 * @param {keyof typeof spans} name
 */
function chart(s, name) {
  const span = spans[name];
  const amounts = s[span.series].map(Number);
  const past = amounts.length - 1;
  const pace = Number(s[span.limit] ?? 0) / past;
  const peak = Math.max(...amounts);
  const height = (/** @type {number} */ amount) => (100 * amount) / (Math.max(peak, pace) * 1.1 || 1);
  const ago = (/** @type {number} */ i) => (i === past ? "now" : `${(past - i) * span.step} ${span.unit} ago`);
  const spent = amounts.flatMap((amount, i) => (amount > 0 ? [`${sat(amount)} ${ago(i)}`] : []));
  const width = 100 / amounts.length;
  return el("figure", { class: "chart" },
    el("div", { class: "inline spread" },
      el("span", null, peak > 0 ? `Peak ${sat(peak)}` : `Nothing in the last ${name}`),
      pace > 0 && el("span", { class: "pace" }, `Even pace ${sat(Number(pace.toPrecision(3)))} ${span.each}`)),
    svg("svg", { role: "img", "aria-label": `Spent in the last ${name}: ${spent.join(", ") || "nothing"}` },
      amounts.map((amount, i) => {
        const tall = Math.max(height(amount), amount > 0 ? 5 : 2);
        return svg("rect", {
          class: amount > 0 ? "spent" : null, rx: 2,
          x: `${(i + 0.12) * width}%`, width: `${0.76 * width}%`, y: `${100 - tall}%`, height: `${tall}%`,
        }, svg("title", null, `${sat(amount)}, ${ago(i)}`));
      }),
      pace > 0 && svg("line", { x1: 0, x2: "100%", y1: `${100 - height(pace)}%`, y2: `${100 - height(pace)}%` })),
    el("div", { class: "inline spread", "aria-hidden": "true" }, [0, past / 2, past].map((i) => el("span", null, ago(i)))));
}

/**
 * How much of one limit is used. Pending money counts, as it does for the node.
 * @param {string} label
 * @param {string} spent
 * @param {string} pending
 * @param {string} limit
 */
function meter(label, spent, pending, limit) {
  const share = Number(limit) > 0 ? Math.min(1, (Number(spent) + Number(pending)) / Number(limit)) : 1;
  return el("div", { class: `limit ${share >= 1 ? "bad" : share >= 0.8 ? "warn" : ""}` },
    el("div", { class: "inline spread" }, el("span", { class: "muted" }, label), el("span", null, `${sat(spent)} of ${sat(limit)}`)),
    el("div", { class: "track", "aria-hidden": "true" }, el("div", { style: { width: `${100 * share}%` } })));
}

/**
 * @param {Spender} s
 * @param {keyof typeof spans} span
 */
function spender(s, span) {
  const { hour, day, total, pending } = s.charged;
  return el("article", { class: "card spender", "data-agent": s.agent ?? "" },
    el("div", { class: "inline spread" },
      el("h3", null, s.agent ?? "The whole node"),
      !hasBudget(s) ? badge("no budget") : Number(s.allows) === 0 ? badge("cannot pay", "bad") : badge(s.agent ? "agent" : "you and all agents")),
    chart(s, span),
    s.per_hour != null && meter("Last hour", hour, pending, s.per_hour),
    s.per_day != null && meter("Last day", day, pending, s.per_day),
    s.total != null && meter("In all", total, pending, s.total),
    Number(pending) > 0 && el("p", { class: "small muted" }, `${sat(pending)} more is held for calls that have not ended.`),
    s.per_call != null && el("p", { class: "small muted" }, `At most ${sat(s.per_call)} a call.`),
    !hasBudget(s) && el("p", { class: "small muted" },
      "It can make only free calls. To let it pay, run ", el("code", null, `souk budget ${s.agent ? `--agent ${s.agent} ` : ""}--per-day 100`)));
}

/** The totals and the charts, with what brings them up to date. */
function spending() {
  /** @type {{node: Spender, agents: Spender[]}} */
  let all;
  let everyAgent = false;
  const totals = el("div", { class: "stats" });
  const charts = el("div", { class: "spenders" });
  const note = el("p", { class: "small muted" });
  const span = el("select", { id: "span", "aria-label": "The time that the charts cover", onchange: show },
    el("option", { value: "day" }, "Last day"), el("option", { value: "hour" }, "Last hour"));
  const more = el("button", { type: "button", onclick: () => { everyAgent = !everyAgent; show(); } });

  function show() {
    draw(totals, all.node, (node) => [
      stat("Spent, last hour", sat(node.charged.hour)),
      stat("Spent, last day", sat(node.charged.day)),
      stat("Spent in all", sat(node.charged.total)),
      stat("Next call, at most", sat(node.allows)),
    ]);
    const agents = [...all.agents].sort((a, b) => Number(b.charged.day) - Number(a.charged.day));
    const shown = [all.node, ...(everyAgent ? agents : agents.slice(0, usualAgents))];
    drawList(charts, shown.map((s) => ({ s, span: /** @type {keyof typeof spans} */ (span.value) })), ({ s }) => s.agent ?? "", ({ s, span }) => spender(s, span));
    more.hidden = agents.length <= usualAgents;
    draw(more, everyAgent ? "Show those that spent most" : `Show all ${count(agents.length, "agent")}`, (words) => words);
    draw(note, agents.length === 0, (none) => [
      "A dashed line is the budget, spread evenly. Budgets count only the time that the node has run. ", none && prose("To give an agent a budget of its own, start with `souk agent add NAME`.")]);
  }

  return {
    parts: [totals, el("div", { class: "inline spread section" }, el("h2", null, "Spending against budgets"), el("div", { class: "inline" }, more, span)), charts, note],
    async refresh() {
      all = await op("spending");
      show();
      return all.agents.map((s) => s.agent ?? "");
    },
  };
}

/** @param {Line} l */
function line(l) {
  const served = l.role === "provider";
  return row(columns, [
    el("time", { class: "muted", datetime: l.time }, when(l.time)),
    el("span", { class: "inline" },
      el("a", { href: `#/receipt/${encodeURIComponent(l.id)}` }, l.tool),
      l.error && badge(l.error.replaceAll("-", " "), "bad"),
      l.inputs > 0 && badge(`rests on ${l.inputs}`)),
    served ? "Served" : `Made by ${l.agent || "you"}`,
    l.with ? who(l.with) : el("span", { class: "muted" }, "anonymous"),
    Number(l.amount) === 0 ? el("span", { class: "muted" }, "free") : el("span", { class: served && "earned" }, served ? "+" : "−", sat(l.amount)),
  ]);
}

/**
 * The table of calls, with what brings it up to date.
 * @param {string} [key] only the calls with this one
 */
function calls(key) {
  /** The cursor of each page up to the open one. @type {number[]} */
  let trail = [];
  let next = 0;
  let asked = 0;
  const body = el("tbody");
  const list = table(columns, body);
  const nothing = el("div");
  const byAgent = el("optgroup", { label: "Made by an agent" });
  const filter = el("select", { id: "filter", "aria-label": "Which calls to list", onchange: () => turn([]) },
    el("option", { value: "" }, "All calls"),
    el("option", { value: "role=consumer" }, "Made"),
    el("option", { value: "role=provider" }, "Served"),
    byAgent);
  const newer = el("button", { id: "newer", type: "button", onclick: () => trail.length > 0 && turn(trail.slice(0, -1)) }, "Newer");
  const older = el("button", { id: "older", type: "button", onclick: () => next > 0 && turn([...trail, next]) }, "Older");
  const place = el("span", { class: "small muted", role: "status" });
  const pager = el("div", { class: "inline spread pager" }, newer, place, older);
  const whole = card(null,
    el("div", { class: "inline spread bar" },
      el("h2", null, "Calls", key && ` with ${shortKey(key)}`),
      el("div", { class: "inline" }, key && el("a", { class: "button", href: "#/ledger" }, "The whole ledger"), filter)),
    list, nothing, pager);
  whole.classList.add("calls");

  /** @param {number[]} to */
  async function turn(to) {
    [trail, next] = [to, 0];
    try {
      await refresh();
      if (whole.getBoundingClientRect().top < 0) whole.scrollIntoView();
    } catch (error) {
      draw(nothing, String(error), () => failure(error));
    }
  }

  async function refresh() {
    const mine = ++asked;
    /** @type {{rows: Line[], next?: number}} */
    const page = await op("ledger-page", { before: trail.at(-1), with: key, ...Object.fromEntries(new URLSearchParams(filter.value)) });
    if (mine !== asked) return;
    next = page.next ?? 0;
    drawList(body, page.rows, (l) => `${l.role} ${l.id}`, line);
    list.hidden = page.rows.length === 0;
    pager.hidden = trail.length === 0 && next === 0;
    // Unlike "disabled", this leaves the focus on the button.
    newer.ariaDisabled = String(trail.length === 0);
    older.ariaDisabled = String(next === 0);
    draw(place, trail.length + 1, (n) => `Page ${n}`);
    draw(nothing, [page.rows.length > 0, next > 0, trail.length > 0, Boolean(key || filter.value)], ([some, more, later, filtered]) => {
      if (some) return null;
      if (more) return empty("None in this part of the ledger", "Press Older to look further back.");
      if (later) return empty("No older calls", "Press Newer to go back.");
      if (filtered) return empty("No such calls", "Widen the list to see the others.");
      return empty("No calls yet", "Try a tool under Tools, or run `souk call TOOL`. Every call that this node makes or serves is listed here.");
    });
  }

  /** @param {string[]} agents */
  function offer(agents) {
    const chosen = filter.value;
    byAgent.hidden = agents.length === 0;
    drawList(byAgent, agents, (name) => name, (name) => el("option", { value: String(new URLSearchParams({ agent: name })) }, name));
    if (filter.value !== chosen) trail = []; // the agent was removed
  }

  return { whole, refresh, offer };
}

/** @type {import("../app.js").View} */
export default {
  title: "Ledger",
  async open(root, [key]) {
    const listed = calls(key);
    const spent = key ? undefined : spending();
    const refresh = () => Promise.all([spent?.refresh().then(listed.offer), listed.refresh()]);
    if (key) listed.offer([]);
    await refresh();
    fill(root, heading("Ledger", "What you and your agents bought, from whom, and what this node served."), spent?.parts, listed.whole);
    return refresh;
  },
};
