// @ts-check
// The tools on offer, with their price and their provider's standing.

import { draw, drawList, el } from "../lib/dom.js";
import { count, price } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, empty, failure, heading, who } from "../lib/parts.js";
import { tryTool } from "../lib/try.js";

/**
 * @typedef {{tool: string, provider: string, provider_name?: string, about: string, price: string, per?: string,
 *   free_quota?: {calls: number, per: string}, standing: number, schema?: any, trusted: boolean, member: boolean, own: boolean}} Listing
 * @typedef {{tools: Listing[], suggestions?: string[], peers: number}} Found
 */

const mostShown = 120;
const typingPause = 250;
// A search asks other nodes, so only a plain list from a few peers is made at every refresh.
const searchEvery = 30_000;
const fewPeers = 16;

/** @param {Listing} listing */
function relation({ own, trusted, member }) {
  if (own) return badge("yours", "accent");
  return trusted ? badge("trusted", "accent") : member ? badge("member") : badge("stranger", "warn");
}

/**
 * @param {Listing} listing
 * @param {() => void} onclick
 */
function toolCard(listing, onclick) {
  const { standing, free_quota: quota } = listing;
  return el("article", { class: "card tool", "data-tool": listing.tool },
    el("div", { class: "inline spread" }, el("h2", null, listing.tool), el("span", { class: "price" }, price(listing))),
    el("p", { class: "about" }, listing.about || "No description."),
    quota && Number(listing.price) > 0 && el("p", { class: "muted small" }, `${count(quota.calls, "free call")} each ${quota.per}`),
    el("footer", null,
      el("div", { class: "small" },
        who({ key: listing.provider, name: listing.own ? "This node" : listing.provider_name }),
        el("div", { class: "inline" }, relation(listing),
          !listing.own && badge(`standing ${standing > 0 ? "+" : ""}${standing.toFixed(2)}`, standing > 0 ? "good" : standing < 0 ? "bad" : ""))),
      el("button", { type: "button", "aria-label": `Try ${listing.tool}`, onclick }, "Try")));
}

/**
 * @param {string} query
 * @param {Found} found
 */
function nothing(query, { suggestions, peers }) {
  if (!query) {
    return empty("No tools yet", "Share one with `souk share upper -- tr a-z A-Z`, or bring in a machine that has some with `souk invite`.");
  }
  const next = suggestions?.length ? `Did you mean ${suggestions.map((name) => `\`${name}\``).join(" or ")}?`
    : peers === 0 ? "This node has no peers. `souk doctor` says why." : "Try fewer words, or other ones.";
  return empty(`Nothing matches “${query}”`, next);
}

/** @type {import("../app.js").View} */
export default {
  title: "Tools",
  async open(root) {
    const input = el("input", { type: "search", "aria-label": "Search for tools", placeholder: "Search by what a tool does", maxlength: 200 });
    const tally = el("span", { class: "muted small", role: "status" });
    const note = el("div"), list = el("div", { class: "tools" });
    let typing = 0, latest = 0, due = 0;

    async function search() {
      const mine = ++latest, query = input.value.trim();
      due = Date.now() + searchEvery;
      /** @type {Found} */
      const found = await op("find", { query });
      if (mine !== latest) return;
      if (!query && found.peers <= fewPeers) due = 0;
      const { length } = found.tools;
      draw(tally, length, () => (length > mostShown ? `The first ${mostShown} of ${count(length, "tool")}` : count(length, "tool")));
      draw(note, length === 0 && [query, found], (none) => none && nothing(query, found));
      // Ratings fade, so a standing differs a little at each answer.
      const shown = found.tools.slice(0, mostShown).map((l) => ({ ...l, standing: Number(l.standing.toFixed(2)) }));
      drawList(list, shown, (l) => `${l.tool}@${l.provider}`, (l) => toolCard(l, () => tryTool(root, l)));
    }

    function searchNow() {
      clearTimeout(typing);
      draw(tally, null, () => "Searching…");
      const mine = latest + 1;
      search().catch((error) => {
        if (mine !== latest) return;
        draw(tally, "", () => "");
        draw(note, String(error), () => failure(error));
        list.replaceChildren();
      });
    }

    input.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(searchNow, typingPause);
    });
    const form = el("form", { class: "search", role: "search", onsubmit: (event) => { event.preventDefault(); searchNow(); } }, input, tally);
    root.append(heading("Tools", "What this node and its peers offer. A search asks the whole network."), form, note, list);
    await search();
    return () => Date.now() >= due && !root.querySelector("dialog") && search();
  },
};
