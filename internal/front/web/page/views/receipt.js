// @ts-check
// One receipt, and a graph of the receipts that it rests on.

import { el, fill, svg } from "../lib/dom.js";
import { count, nameOf, sat, when } from "../lib/format.js";
import { op, run } from "../lib/op.js";
import { badge, card, empty, facts, heading, prose, who } from "../lib/parts.js";

/**
 * @typedef {{id: string, tool: string, model?: string, provider: string, consumer?: string, ts: number, amount: string,
 *   unit?: string, usage: {in: number, out: number, unit?: string}, request_hash: string, response_hash: string,
 *   settlement?: string, deal?: string, error?: string, inputs?: string[]}} Receipt
 * @typedef {(key: string) => import("../lib/format.js").Who} Namer
 */

const maxDrawn = 60;
const box = { width: 232, height: 82, beside: 24, below: 48 };

/** @param {Receipt} r */
function toolOf(r) {
  try {
    return r.tool.startsWith("/tool/") ? decodeURIComponent(r.tool.slice("/tool/".length)) : r.tool;
  } catch {
    return r.tool;
  }
}

/** @param {Receipt} r */
function cost(r) {
  return Number(r.amount) === 0 ? "free" : sat(r.unit === "msat" ? Number(r.amount) / 1000 : r.amount);
}

/**
 * Puts ids in rows, each below all that cite it.
 * @param {string[]} ids the first is the top, and each other comes after one that cites it
 * @param {(id: string) => string[]} inputsOf
 */
function rowsOf(ids, inputsOf) {
  /** @type {Map<string, number>} */
  const depths = new Map(ids.map((id) => [id, 0]));
  /** @type {string[]} */
  const finished = [];
  const seen = new Set();
  /** @param {string} id */
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    inputsOf(id).forEach(visit);
    finished.unshift(id);
  };
  visit(ids[0]);
  finished.forEach((id, at) => {
    // Another kind of server picks its own ids, and so can cite in a circle.
    for (const input of inputsOf(id).filter((input) => finished.indexOf(input) > at)) {
      depths.set(input, Math.max(depths.get(input) ?? 0, (depths.get(id) ?? 0) + 1));
    }
  });
  /** @type {string[][]} */
  const rows = [];
  for (const [id, depth] of depths) (rows[depth] ??= []).push(id);
  return rows;
}

/**
 * @param {string} id
 * @param {Receipt | undefined} r
 * @param {Namer} named
 */
function inBrief(id, r, named) {
  if (!r) return [el("strong", null, "Not found"), el("span", { class: "mono" }, id)];
  return [
    el("strong", null, toolOf(r)),
    el("span", null, `by ${nameOf(named(r.provider))}`),
    el("span", null, r.error && "failed · ", cost(r), r.consumer && ` · for ${nameOf(named(r.consumer))}`),
  ];
}

/**
 * Draws the nearest of a chain, with arrows from each result to the calls that used it.
 * @param {Receipt[]} chain the top first, and then the nearest
 * @param {Namer} named
 */
function graph(chain, named) {
  const held = new Map(chain.map((r) => [r.id, r]));
  const cited = [...new Set([chain[0].id, ...chain.flatMap((r) => r.inputs ?? [])])];
  const drawn = new Set(cited.slice(0, maxDrawn));
  const inputsOf = (/** @type {string} */ id) => [...new Set(held.get(id)?.inputs)].filter((input) => drawn.has(input));
  const rows = rowsOf([...drawn], inputsOf);
  const across = box.width + box.beside;
  const down = box.height + box.below;
  const widest = Math.max(...rows.map((row) => row.length));
  const places = new Map(rows.flatMap((row, depth) =>
    row.map((id, i) => [id, { x: (i + (widest - row.length) / 2) * across, y: depth * down }])));
  const placeOf = (/** @type {string} */ id) => places.get(id) ?? { x: 0, y: 0 };

  const width = widest * across - box.beside, height = rows.length * down - box.below;
  // Across, everything is in proportion, so that the graph can narrow on a phone.
  const share = (/** @type {number} */ x) => `${(100 * x) / width}%`;

  const arrows = [...drawn].flatMap((id) => inputsOf(id).map((input, _, all) => {
    const from = placeOf(input), to = placeOf(id);
    const x1 = from.x + box.width / 2, x2 = to.x + box.width / 2, y2 = to.y + box.height + 3, middle = (from.y + y2) / 2;
    const aside = ((from.x - to.x) / (widest * across)) * box.width * 0.8;
    let d = `M${x1} ${from.y}C${x1} ${middle} ${x2 + aside} ${middle + 8} ${x2 + aside} ${y2 + 8}V${y2}`;
    if (from.y - to.y !== down) { // it skips a row, so it goes round by the side
      d = `M${from.x + box.width - 20} ${from.y}v-10H${width + 16}V${y2 + 14}H${to.x + box.width - 20}V${y2}`;
    } else if (all.length > 4 && rows[to.y / down].length === 1) { // so many curves would be a smear
      d = `M${x1} ${from.y}V${middle}H${x2}V${y2}`;
    }
    return svg("path", { class: "cites", d });
  }));
  const boxes = rows.flat().map((id, i) => {
    const r = held.get(id);
    const { x, y } = placeOf(id);
    return el("a", {
      class: `paper ${!r ? "missing" : r.error ? "failed" : ""}`, href: `#/receipt/${encodeURIComponent(id)}`, "aria-current": i === 0 && "true",
      "aria-description": r?.inputs && `Rests on ${r.inputs.slice(0, maxDrawn).map((input) => held.get(input)).map((of) => (of ? toolOf(of) : "one not found")).join(", ")}`,
      style: { left: share(x), top: `${y}px`, width: share(box.width), height: `${box.height}px` },
    }, inBrief(id, r, named));
  });
  return [
    el("div", { class: "provenance" }, el("div", { style: { "--width": `${width}px`, height: `${height}px` } },
      svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, svg("path", { d: "M0 0 8 4 0 8z" })),
        arrows),
      boxes)),
    el("p", { class: "small muted" },
      "An arrow goes from a result to the call that cites it. ",
      cited.length > drawn.size
        ? prose(`These are the nearest ${drawn.size} of ${count(cited.length, "receipt")}. Pick one to go on from there, or run \`souk receipt ID --chain\`.`)
        : "Pick a receipt to open it."),
  ];
}

/**
 * @param {Receipt} r
 * @param {Namer} named
 */
function details(r, named) {
  const mono = (/** @type {string | undefined} */ text) => text && el("span", { class: "mono" }, text);
  const unit = r.usage.unit || "bytes";
  return el("div", { class: "columns" },
    card("The call", facts([
      ["Outcome", r.error ? badge(r.error.replaceAll("-", " "), "bad") : badge("completed", "good")],
      ["Provider", who(named(r.provider))],
      ["Consumer", r.consumer ? who(named(r.consumer)) : "anonymous"],
      ["Model", r.model],
      ["Time", when(r.ts * 1000)],
      ["Amount", cost(r)],
      ["Usage", `${r.usage.in.toLocaleString("en")} ${unit} in, ${r.usage.out.toLocaleString("en")} out`],
    ])),
    card("What the provider signed", facts([
      ["Receipt", mono(r.id)],
      ["Request", mono(r.request_hash)],
      ["Result", mono(r.response_hash)],
      ["Settlement", mono(r.settlement)],
      ["Deal", mono(r.deal)],
    ])));
}

/** @returns {Promise<Namer>} */
async function namer() {
  const [status, trusted] = await Promise.all([op("status"), op("trusted")]);
  /** @type {import("../lib/format.js").Who[]} */
  const known = [...status.peers, ...trusted, { key: status.key, name: "you" }];
  const names = new Map(known.filter((k) => k.name).map((k) => [k.key, k.name]));
  return (key) => ({ key, name: names.get(key) });
}

/** @type {import("../app.js").View} */
export default {
  title: "Receipt",
  async open(root, [id]) {
    if (!id) return fill(root, heading("Receipt"), empty("No receipt is picked", "Pick a call in the ledger to see its receipt."));
    const [named, found] = await Promise.all([namer(), op("receipt", { id })]);
    /** @type {Receipt} */
    const top = found.receipts[0];
    const provenance = el("div", { class: "stack" });
    fill(root,
      el("a", { class: "back", href: "#/ledger" }, "← Ledger"),
      heading(["Receipt for ", el("bdi", null, toolOf(top))], "This node has checked the signature of each receipt here."),
      card("Provenance", provenance),
      details(top, named));

    // A receipt never changes, and looking for one asks other nodes. So this is not done on a timer.
    async function follow() {
      fill(provenance, el("p", { class: "muted" }, "Fetching the receipts that it rests on…"));
      const { response, problem } = await run("receipt", { id: top.id, chain: true }).catch((problem) => ({ response: null, problem }));
      fill(provenance,
        graph(response?.receipts?.length ? response.receipts : [top], named),
        problem && el("div", { class: "notice warn inline spread" },
          el("div", null, el("strong", null, problem.message), el("p", null, prose(problem.hint ?? ""))),
          el("button", { type: "button", onclick: () => follow().then(() => provenance.querySelector("button")?.focus()) }, "Look again")));
      const frame = /** @type {Element} */ (provenance.firstElementChild);
      frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2;
    }
    if (top.inputs?.length) await follow();
    else fill(provenance, el("p", { class: "muted" }, "This receipt cites no other. When a tool calls others to make its result, their receipts are drawn here."));
  },
};
