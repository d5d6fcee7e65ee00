// @ts-check
// Who is on the network, and how this node reaches them.

import { draw, drawList, el, svg } from "../lib/dom.js";
import { clip, count, nameOf } from "../lib/format.js";
import { op } from "../lib/op.js";
import { badge, card, empty, facts, heading, prose, row, stat, table, who } from "../lib/parts.js";

/**
 * @typedef {"direct" | "relayed" | "away"} Path
 * @typedef {{key: string, name?: string, path: Path, role?: string, kicked?: boolean, own?: boolean}} Peer
 * @typedef {{key: string, name: string, network: string, open: boolean, role: string, tools: number,
 *   addrs: string[], peers: Peer[], troubles: string[], agent_url: string, http_url: string}} Status
 */

/** @type {Record<Path, {title: string, note: string, tone: "accent" | "warn" | ""}>} */
const paths = {
  direct: { title: "Direct", note: "connected", tone: "accent" },
  relayed: { title: "Relayed", note: "through a relay", tone: "warn" },
  away: { title: "Away", note: "not connected", tone: "" },
};
const order = /** @type {Path[]} */ (Object.keys(paths));

const mostPictured = 10;
const columns = ["Node", "Role", "Connection"];

/**
 * The members and the other peers, the best connected first.
 * @param {Peer[]} members
 * @param {Peer[]} connected
 */
function others(members, connected) {
  const byKey = new Map([...connected, ...members].map((peer) => [peer.key, peer]));
  return [...byKey.values()].filter((peer) => !peer.own && !peer.kicked)
    .sort((a, b) => order.indexOf(a.path) - order.indexOf(b.path) || nameOf(a).localeCompare(nameOf(b)));
}

/**
 * Picks the peers to draw, taking from each kind of path in turn.
 * @param {Peer[]} peers
 */
function pictured(peers) {
  const kinds = order.map((path) => peers.filter((peer) => peer.path === path));
  const picked = Array.from({ length: mostPictured }, (_, i) => kinds.flatMap((kind) => kind[i] ?? [])).flat().slice(0, mostPictured);
  return peers.filter((peer) => picked.includes(peer));
}

/**
 * This node in the middle, and the others around it.
 * @param {Peer[]} peers
 */
function picture(peers) {
  const shown = pictured(peers);
  const spokes = shown.map((peer, i) => {
    const angle = 2 * Math.PI * (i + (shown.length % 2 ? 0 : 0.5)) / shown.length;
    const x = 160 * Math.sin(angle), y = -128 * Math.cos(angle);
    const label = peer.name || peer.key.replace("ed25519:", "");
    return svg("g", { class: `peer ${peer.path}` },
      svg("line", { x2: x, y2: y }),
      peer.path === "relayed" && svg("circle", { class: "relay", cx: x / 2, cy: y / 2, r: 4.5 }),
      svg("a", { href: `#/standing/${encodeURIComponent(peer.key)}`, "aria-label": `${nameOf(peer)}, ${peer.path}`, transform: `translate(${x} ${y})` },
        svg("title", null, nameOf(peer)),
        svg("circle", { r: 19 }),
        svg("text", { class: "initial", y: 5 }, [...label][0].toUpperCase()),
        svg("text", { y: y < -1 ? -28 : 38 }, clip(label, shown.length > 6 ? 7 : 13))));
  });
  return [
    svg("svg", { class: "map", viewBox: "-225 -180 450 360", role: "group", "aria-label": "This node and the nodes around it" },
      svg("ellipse", { rx: 160, ry: 128 }),
      spokes,
      svg("g", { class: "self" }, svg("circle", { class: "halo", r: 40 }), svg("circle", { r: 29 }), svg("text", { y: 5 }, "You"))),
    el("div", { class: "key" }, order.map((path) => el("span", { class: path }, paths[path].title)),
      peers.length > shown.length && `${shown.length} of ${peers.length} shown`),
  ];
}

/** @param {Status} status */
function thisNode(status) {
  /** @param {string} text */
  const mono = (text) => text && el("div", { class: "mono" }, text);
  return card("This node", facts([
    ["Name", status.name],
    ["Key", mono(status.key)],
    ["Network", mono(status.network)],
    ["Role", status.role !== "none" && status.role],
    ["For agents", mono(status.agent_url)],
    ["For HTTP", mono(status.http_url)],
    ["Addresses", status.addrs.length > 0 && status.addrs.map(mono)],
  ]));
}

/** @type {import("../app.js").View} */
export default {
  title: "Network",
  async open(root) {
    const top = el("div"), troubles = el("div", { class: "stack" }), stats = el("div", { class: "stats" });
    const nobody = el("div"), figure = el("figure", { class: "card" }), rows = el("tbody"), self = el("div");
    const around = el("div", { class: "columns around" }, figure, card("Nodes", table(columns, rows)));

    async function refresh() {
      /** @type {[Status, Peer[]]} */
      const [status, members] = await Promise.all([op("status"), op("members")]);
      const peers = others(members ?? [], status.peers);
      const counts = order.map((path) => peers.filter((peer) => peer.path === path).length);
      const lead = status.open ? `The open network “${status.network}”, as this node sees it.`
        : `A private network of ${count((members ?? []).filter((member) => !member.kicked).length, "member")}.`;
      draw(top, lead, () => heading("Network", lead));
      draw(troubles, status.troubles, (all) => all.map((trouble) => el("div", { class: "notice warn" }, prose(trouble))));
      draw(stats, [counts, status.tools], () => [
        order.map((path, i) => stat(paths[path].title, String(counts[i]), paths[path].note)),
        stat("Your tools", String(status.tools), "shared from here"),
      ]);
      draw(nobody, [peers.length === 0, status.open], ([alone, open]) => alone && empty("Nobody else is here yet", open
        ? "Run `souk connect ADDRESS` with the address of any node on this network. `souk doctor` says what is in the way."
        : "Run `souk invite`, and paste the line that it prints on another machine."));
      around.hidden = peers.length === 0;
      draw(figure, peers, picture);
      drawList(rows, peers, (peer) => peer.key, (peer) => row(columns, [who(peer), peer.role ?? "peer", badge(peer.path, paths[peer.path].tone)]));
      draw(self, { ...status, peers: [] }, thisNode);
    }

    await refresh();
    root.append(top, troubles, stats, nobody, around, self);
    return refresh;
  },
};
