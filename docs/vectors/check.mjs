// Checks the vectors by the rules of ../protocol.md, sharing no code with Souk.
// It needs Node 20 and no packages. It is not a full reader: it trusts its input.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";

function each(file, wanted, check) {
  const vectors = JSON.parse(fs.readFileSync(new URL(file, import.meta.url))).filter(wanted);
  assert(vectors.length > 0, file);
  for (const v of vectors) {
    try {
      check(v);
    } catch (cause) {
      throw new Error(`${file}: ${v.name ?? JSON.stringify(v)}`, { cause });
    }
  }
  console.log(`${file}: ${vectors.length} agree`);
}
const all = () => true;
const good = (v) => !v.problem;

const hex = (text) => Buffer.from(text, "hex");
const concat = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const sha256 = (...parts) => crypto.createHash("sha256").update(concat(...parts)).digest();
const hash = (...parts) => "sha256:" + sha256(...parts).toString("hex");
const bigEndian = (bytes) => BigInt("0x" + bytes.toString("hex"));

// Keys

const DER = "302a300506032b6570032100";
const BASE32 = "abcdefghijklmnopqrstuvwxyz234567";
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const number = (text, digits) => [...text].reduce((n, c) => n * BigInt(digits.length) + BigInt(digits.indexOf(c)), 0n);

function parseKey(text) {
  const after = (prefix, digits) => hex(digits.match(`^${prefix}([0-9a-f]{64})$`)[1]);
  text = text.trim();
  if (text.startsWith("did:")) return after("ed01", number(text.replace(/^did:(key|anp:agent):z/, ""), BASE58).toString(16));
  if (text.startsWith("12D3KooW")) return after("2408011220", number(text, BASE58).toString(16));
  if (text.startsWith("bafzaa")) return after("172002408011220", number(text.slice(1), BASE32).toString(16));
  return after(`(?:${DER})?`, Buffer.from(text.replace(/^ed25519:/, ""), "base64url").toString("hex"));
}
const principal = (text) => "ed25519:" + parseKey(text).toString("base64url");

each("keys.json", good, (v) => assert.equal(parseKey(v.input).toString("hex"), v.output));

// Canonical JSON and amounts

function canonical(value) {
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number") return String(Math.max(-Number.MAX_VALUE, Math.min(value, Number.MAX_VALUE)));
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  return `{${Object.keys(value).sort().map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`)}}`;
}

each("canonical.json", good, (v) => assert.equal(canonical(JSON.parse(v.input)), v.output));

function millisat(text, unit = "sat") {
  const [, whole, fraction = ""] = text.match(/^(\d+)(?:\.(\d+))?$/) ?? [];
  const scale = { sat: 1000n, msat: 1n }[unit];
  if (!whole || !scale) return undefined;
  const [scaled, divisor] = [BigInt(whole + fraction) * scale, 10n ** BigInt(fraction.length)];
  return scaled % divisor === 0n && scaled / divisor <= 21n * 10n ** 17n ? String(scaled / divisor) : undefined;
}

each("amounts.json", all, (v) => assert.equal(millisat(v.input, v.unit), v.output));

// The request hash and derived ids

const escape = (text) => encodeURIComponent(text).replace(/[!'()*]/g, (c) => "%" + c.charCodeAt(0).toString(16).toUpperCase());

function parseKeepingIntegers(text) {
  const marked = text.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, (token) => (/^-?\d+$/.test(token) ? `{"$integer":"${token}"}` : token));
  return JSON.parse(marked, (_, value) => (value?.$integer ? BigInt(value.$integer) : value));
}

function requestHash(path, params, body) {
  const pairs = Object.entries(parseKeepingIntegers(params || "{}"))
    .sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b)))
    .map(([name, value]) => escape(name) + (typeof value === "string" ? "=" + escape(value) : ":=" + escape(canonical(value))));
  return hash(path, pairs.length ? "?" + pairs.join("&") : "", body === undefined ? "" : concat("\n", body));
}

each("requests.json", good, (v) => assert.equal(requestHash(v.path, v.params, v.body), v.hash));

function deriveID(purpose, ...parts) {
  const digits = bigEndian(sha256(["souk " + purpose, ...parts].join("\n")).subarray(0, 20)).toString(32).padStart(32, "0");
  return [...digits].map((digit) => BASE32[parseInt(digit, 32)]).join("");
}
const settlementID = (e) => "stl_" + deriveID("settlement id", principal(e.consumer), principal(e.provider), e.nonce);
const receiptID = (r) => "rcpt_" + deriveID("receipt id", r.salt, principal(r.provider), r.settlement);

each("ids.json", all, (v) => {
  assert.equal(settlementID(v), v.settlement_id);
  assert.equal(receiptID({ ...v, settlement: v.settlement_id }), v.receipt_id);
});

// Signed objects

const AUTHOR = {
  manifest: "principal", envelope: "consumer", receipt: "provider", settlement: "gateway", rating: "rater", complaint: "rater", vouches: "voucher",
  register: "principal", usage: "provider", auth: "principal",
};

function signedBy(author, members, sig = "") {
  const key = crypto.createPublicKey({ key: concat(hex(DER), parseKey(author)), format: "der", type: "spki" });
  const raw = Buffer.from(sig, "base64url");
  return raw.toString("base64url") === sig && crypto.verify(null, Buffer.from(canonical(members)), key, raw);
}

function isSigned(object) {
  const { sig, ...o } = object;
  if (o.binding) return signedBy(o.sign, { encrypt: o.encrypt, not_after: o.not_after }, o.binding);
  if (o.revoke) return signedBy(o.principal, { revoke: o.revoke, ts: o.ts }, sig);
  if (!o.type) return Object.values(o).every(isSigned);
  return signedBy(o[AUTHOR[o.type.replace(/^(ahp|souk)-/, "")]], o, sig) && (o.type !== "ahp-manifest" || isSigned(o.keys));
}

each("objects.json", (v) => [undefined, "bad-signature", "expired", "mismatch"].includes(v.problem), (v) => {
  const object = JSON.parse(v.json);
  assert.equal(isSigned(object), v.problem !== "bad-signature");
  if (object.salt) assert.equal(object.id, receiptID(object));
});

// Checkpoints and deals

function headOf(text, seq) {
  const { session, events } = JSON.parse(text);
  const digest = (...lines) => sha256(lines.join("\n")).toString("hex");
  const link = (head, e, i) => digest("ANP/0.1", session.id, i + 1, e.actor, e.kind, digest(canonical(e.payload)), head, e.at);
  return seq > events.length ? undefined : events.slice(0, seq).reduce(link, "0".repeat(64));
}

each("checkpoints.json", (v) => v.problem !== "malformed", (v) => {
  const { sig, ...c } = JSON.parse(v.json);
  assert.equal(signedBy(c.by, c, sig), v.problem !== "bad-signature");
  if (v.log) assert.equal(headOf(v.log, c.seq) === c.head, good(v));
});

each("deals.json", (v) => good(v) || v.problem === "bad-signature", (v) => {
  const { vendor_sig, buyer_sig, ...d } = JSON.parse(v.json);
  assert.equal(signedBy(d.buyer, d, buyer_sig) && (!vendor_sig || signedBy(d.vendor, d, vendor_sig)), good(v));
  assert.equal(d.offer_hash, sha256(canonical(d.offer)).toString("hex"));
  if (v.id) assert.equal(hash("souk deal\n", canonical(d)), v.id);
  if (v.log) assert.equal(headOf(v.log, d.seq), d.head);
});

// The signature rule. Node's own Ed25519 leaves out the cofactor, so this is by hand.

const P = 2n ** 255n - 19n;
const L = 2n ** 252n + 27742317777372353535851937790883648493n;
const mod = (n) => ((n % P) + P) % P;
const power = (n, e) => (e === 0n ? 1n : mod(power(mod(n * n), e >> 1n) * (e & 1n ? n : 1n)));
const divide = (a, b) => mod(a * power(b, P - 2n));
const littleEndian = (bytes) => bigEndian(Buffer.from(bytes).reverse());
const D = divide(-121665n, 121666n);

function add([x1, y1, z1], [x2, y2, z2]) {
  const z = mod(z1 * z2);
  const e = mod(D * x1 * x2 * y1 * y2);
  const [f, g] = [z * z - e, z * z + e];
  return [z * f * (x1 * y2 + y1 * x2), z * g * (y1 * y2 + x1 * x2), f * g].map(mod);
}
const NEUTRAL = [0n, 1n, 1n];
const times = (n, p) => (n === 0n ? NEUTRAL : add(times(n >> 1n, add(p, p)), n & 1n ? p : NEUTRAL));
const same = ([x1, y1, z1], [x2, y2, z2]) => mod(x1 * z2 - x2 * z1) === 0n && mod(y1 * z2 - y2 * z1) === 0n;

function decodePoint(n) {
  const [y, odd] = [BigInt.asUintN(255, n), n >> 255n];
  const square = divide(y * y - 1n, D * y * y + 1n);
  const guess = power(square, (P + 3n) / 8n);
  const x = [guess, mod(guess * power(2n, (P - 1n) / 4n))].find((root) => mod(root * root) === square);
  if (y >= P || x === undefined || (x === 0n && odd)) return undefined;
  return [(x & 1n) === odd ? x : P - x, y, 1n];
}

function verify(key, message, sig) {
  if (sig.length !== 64) return false;
  const [A, R, S] = [decodePoint(littleEndian(key)), decodePoint(littleEndian(sig.subarray(0, 32))), littleEndian(sig.subarray(32))];
  if (!A || !R || S >= L || same(times(8n, A), NEUTRAL)) return false;
  const k = littleEndian(crypto.createHash("sha512").update(concat(sig.subarray(0, 32), key, message)).digest());
  return same(times(8n * S, decodePoint(divide(4n, 5n))), times(8n, add(R, times(k, A))));
}

each("signatures.json", all, (v) => assert.equal(verify(hex(v.key), hex(v.message), hex(v.sig)), v.valid));

// Frames

function* frames(bytes) {
  let at = 0;
  const take = (size) => bytes.subarray(at, (at += size));
  const varint = (byte = bytes[at++]) => (byte < 128 ? byte : byte - 128 + 128 * varint());
  while (at < bytes.length) {
    const header = JSON.parse(take(varint()));
    yield { ...header, payload: take(header.size ?? 0) };
  }
  assert.equal(at, bytes.length);
}

each("frames.json", good, (v) => {
  const read = [...frames(hex(v.hex))];
  assert.equal(read.map((f) => f.type).join(" "), v.types);
  const [{ envelope }, { receipt, settlement }] = [read[0], read.at(-1)];
  if (!envelope) return;
  const [params, body, result] = ["req", "req_chunk", "res_chunk"].map((type) => concat(...read.filter((f) => f.type === type).map((f) => f.payload)));
  assert(isSigned({ receipt, settlement }));
  assert.equal(settlement.id, settlementID(envelope));
  assert.equal(receipt.request_hash, requestHash(envelope.tool, params.toString(), body));
  assert.equal(receipt.response_hash, hash(result));
  assert.deepEqual(receipt.usage, { in: params.length + body.length, out: result.length });
});

// Noise_IK_25519_ChaChaPoly_BLAKE2s, as the provider reads it

each("noise.json", all, (v) => {
  const secret = (byte) => crypto.createPrivateKey({ key: concat(hex("302e020100300506032b656e04220420"), Buffer.alloc(32, byte)), format: "der", type: "pkcs8" });
  const publicOf = (key) => crypto.createPublicKey(key).export({ format: "der", type: "spki" }).subarray(-32);
  const dh = (privateKey, raw) =>
    crypto.diffieHellman({ privateKey, publicKey: crypto.createPublicKey({ key: concat(hex("302a300506032b656e032100"), raw), format: "der", type: "spki" }) });
  const blake = (...parts) => crypto.createHash("blake2s256").update(concat(...parts)).digest();
  const derive = (input) => {
    const both = Buffer.from(crypto.hkdfSync("blake2s256", input, chain, "", 64));
    return [both.subarray(0, 32), both.subarray(32)];
  };
  const decrypt = (key, sealed, data) => { // each key here is used once, so the nonce is 0
    const cipher = crypto.createDecipheriv("chacha20-poly1305", key, Buffer.alloc(12), { authTagLength: 16 });
    cipher.setAuthTag(sealed.subarray(-16)).setAAD(data);
    return concat(cipher.update(sealed.subarray(0, -16)), cipher.final());
  };
  const unpad = (plain) => plain.subarray(2, 2 + plain.readUInt16BE()).toString();
  let chain = blake("Noise_IK_25519_ChaChaPoly_BLAKE2s"), h = chain, key;
  const mix = (data) => ((h = blake(h, data)), data);
  const mixKey = (shared) => ([chain, key] = derive(shared));
  const open = (sealed) => [decrypt(key, sealed, h), mix(sealed)][0];

  const [s, e, envelope, [first, second, request, answer]] = [secret(5), secret(7), JSON.parse(v.envelope), v.messages.map(hex)];
  mix(canonical(envelope));
  mix(publicOf(s));
  const theirE = mix(first.subarray(0, 32));
  mixKey(dh(s, theirE));
  const theirS = open(first.subarray(32, 80));
  mixKey(dh(s, theirS));
  const binding = JSON.parse(unpad(open(first.subarray(80))));
  assert(isSigned(envelope) && isSigned(binding) && binding.sign === envelope.consumer);
  assert.equal(binding.encrypt, "x25519:" + theirS.toString("base64url"));
  assert.deepEqual(mix(second.subarray(0, 32)), publicOf(e));
  mixKey(dh(e, theirE));
  mixKey(dh(e, theirS));
  assert.equal(unpad(open(second.subarray(32))), "");
  const none = Buffer.alloc(0), [toProvider, toConsumer] = derive(none);
  assert.deepEqual([unpad(decrypt(toProvider, request, none)), unpad(decrypt(toConsumer, answer, none))], [v.request, v.answer]);
  assert(v.messages.every((message) => message.length === 2 * 1024));
});

// Messages

function isSignedMessage({ signature = "", ...m }) {
  const text = Buffer.from(canonical(m));
  if (m.sender.startsWith("did:key:z6Mk")) return signedBy(m.sender, m, hex(signature).toString("base64url"));
  const point = number(m.sender.replace("did:key:z", ""), BASE58).toString(16).replace(/^8024/, "");
  const key = hex("3039301306072a8648ce3d020106082a8648ce3d030107032200" + point);
  return crypto.verify("sha256", text, { key, format: "der", type: "spki", dsaEncoding: signature.length === 128 ? "ieee-p1363" : "der" }, hex(signature));
}

each("messages.json", (v) => v.problem !== "malformed", (v) => {
  const { signature, ...m } = JSON.parse(v.json);
  const age = v.now - m.created_at;
  assert.equal(isSignedMessage({ signature, ...m }), v.problem !== "bad-signature");
  assert.equal(Math.abs(age) > 300_000 || age > m.expires_in * 1000, v.problem === "expired");
  if (good(v)) assert.equal(canonical(m), v.signed);
});
