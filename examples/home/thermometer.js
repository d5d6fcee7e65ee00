// @ts-check
// A thermometer on MQTT 3.1.1, as docs/hub.md describes a device. Its sensor is standard input: degrees, one number a line.
//
//   node thermometer.js mqtt://127.0.0.1:1883 thermometer.json
//
// The file keeps its key, and the DID of the first hub that answers.
const crypto = require('node:crypto')
const fs = require('node:fs')
const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const mqtt = require('mqtt')

/** @typedef {Record<string, any>} Payload */
/** @typedef {{msg_id: string, type: string, payload: Payload, recipient?: string}} Draft */
/** @typedef {Draft & {sender: string, recipient: string, created_at: number}} Envelope */

const TOO_WARM = 28
const PLEASANT = 24
const GROUP = 'home'
const MINUTE = 60_000

const [broker, file] = process.argv.slice(2)
if (!file || !URL.canParse(broker)) fail('usage: node thermometer.js BROKER_URL KEY_FILE')

/** @param {unknown} why @returns {never} */
function fail(why) {
  console.error(`${why}`)
  process.exit(1)
}

// Keys and signatures

const BASE58 = '123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz'

/** @param {bigint} n @returns {string} */
const base58 = (n) => (n ? base58(n / 58n) + BASE58[Number(n % 58n)] : '')

/** The text to sign: RFC 8785. @param {any} v @returns {string} */
function canonical(v) {
  if (Array.isArray(v)) return `[${v.map(canonical)}]`
  if (v === null || typeof v !== 'object') return JSON.stringify(v)
  return `{${Object.keys(v).sort().map((name) => `${JSON.stringify(name)}:${canonical(v[name])}`)}}`
}

/** Returns an envelope that its sender has signed, or throws. @param {Buffer} bytes @returns {Envelope} */
function verified(bytes) {
  const { signature, ...envelope } = JSON.parse(bytes.toString())
  const digits = /^did:(?:key|anp:agent):z(\w{47,48})$/.exec(envelope.sender)?.[1] ?? ''
  const hex = [...digits].reduce((n, c) => n * 58n + BigInt(BASE58.indexOf(c)), 0n).toString(16)
  // Node reads a public key as DER, so the DID's prefix gives way to the DER header of Ed25519 or P-256.
  const der = hex.replace(/^ed01/, '302a300506032b6570032100').replace(/^8024/, '3039301306072a8648ce3d020106082a8648ce3d030107032200')
  const key = crypto.createPublicKey({ key: Buffer.from(der, 'hex'), format: 'der', type: 'spki' })
  const sig = Buffer.from(signature, 'hex')
  const dsaEncoding = sig.length === 64 ? 'ieee-p1363' : 'der'
  const hash = hex.startsWith('8024') ? 'sha256' : null
  if (!crypto.verify(hash, Buffer.from(canonical(envelope)), { key, dsaEncoding }, sig)) throw new Error('bad signature')
  return envelope
}

/** @type {{key: crypto.JsonWebKey, hub?: string}} */
const kept = fs.existsSync(file)
  ? JSON.parse(fs.readFileSync(file, 'utf8'))
  : { key: crypto.generateKeyPairSync('ed25519').privateKey.export({ format: 'jwk' }) }
const key = crypto.createPrivateKey({ key: kept.key, format: 'jwk' })
const me = `did:key:z${base58(BigInt(`0xed01${Buffer.from(`${kept.key.x}`, 'base64url').toString('hex')}`))}`

function keep() {
  fs.writeFileSync(`${file}.new`, JSON.stringify(kept), { mode: 0o600, flush: true })
  fs.renameSync(`${file}.new`, file)
}

// Sending

const client = mqtt.connect(broker, { protocolVersion: 4, resubscribe: false })
let clock = 0 // the hub's time when this process started
let dated = 0 // the last created_at: each is later than the one before
const now = () => Math.round(clock + performance.now())

/** Who waits for an answer, by msg_id or nonce. @type {Map<string, (answer: Envelope) => void>} */
const waiting = new Map()

/** @param {string} type @param {Payload} payload @returns {Draft} */
const draft = (type, payload) => ({ msg_id: crypto.randomUUID(), type, payload })

/** Nothing is queued while the broker is away: a retry follows. @param {'in' | 'time'} topic @param {string} text */
function publish(topic, text) {
  if (client.connected) client.publish(`souk/hub/${topic}/${me}`, text, { qos: 1 })
}

/** Dates, signs and sends once. @param {Draft} what */
function send(what) {
  dated = Math.max(dated + 1, now())
  const envelope = { recipient: kept.hub, ...what, sender: me, created_at: dated }
  const signature = crypto.sign(null, Buffer.from(canonical(envelope)), key).toString('hex')
  publish('in', JSON.stringify({ ...envelope, signature }))
}

/** Tries until `id` is answered, and throws if it is refused for good. @param {string} id @param {() => void} attempt */
async function retry(id, attempt) {
  for (let wait = 1000; ; wait = Math.min(2 * wait, 15_000)) {
    /** @type {Promise<Envelope>} */
    const answered = new Promise((resolve) => waiting.set(id, resolve))
    attempt()
    const answer = await Promise.race([answered, sleep(wait)])
    waiting.delete(id)
    if (!answer) continue
    if (answer.type !== 'error') return answer
    const { type, detail, retry_after } = answer.payload.problem
    if (!/:(expired|unauthorized|limit|unreachable|unavailable|timeout)$/.test(type)) throw new Error(detail)
    await sleep(retry_after * 1000 || wait)
  }
}

/** @param {Draft} what */
const ask = (what) => retry(what.msg_id, () => send(what))

// Joining

let joining = false
let status = ''

/** Learns the hub's DID and time, and registers. */
async function join() {
  if (joining) return
  joining = true
  const nonce = crypto.randomUUID()
  const time = await retry(nonce, () => publish('time', nonce))
  clock = time.created_at - performance.now()
  dated = 0
  joining = false
  if (!kept.hub) {
    kept.hub = time.sender
    keep()
  }
  await ask(draft('register', {
    agent: { did: me, name: 'thermo' },
    capabilities: [{ id: 'read', type: 'temperature', summary: 'The temperature of the hall', output_schema: { degrees: 'number' }, safe: true }],
    endpoint: { protocol: 'mqtt' },
    groups: [GROUP],
  })).catch(fail)
}

// Receiving

const HUB_ONLY = /^(time|challenge|challenge_response|register|heartbeat|discover|poll|query|ack|error|task_.*)$/

/** What was handled in the last 10 minutes, with its answer. @type {Map<string, Draft | undefined>} */
const handled = new Map()

/** One spelling for each DID and group. @param {string} address */
function plain(address) {
  if (!address.startsWith('group:')) return address.replace(/^did:anp:agent:/, 'did:key:')
  return `group:${address.slice(6).normalize('NFKC').toLowerCase().split(/[-_\s]/).filter(Boolean).join('-')}`
}

/** Checks an envelope, and handles it once. @param {Envelope} envelope */
function receive(envelope) {
  const { msg_id, type, created_at, payload } = envelope
  const [sender, recipient] = [envelope.sender, envelope.recipient].map(plain)
  if (HUB_ONLY.test(type) && sender !== kept.hub && (kept.hub || type !== 'time')) throw new Error('not from the hub')
  if (![me, `group:${GROUP}`].includes(recipient) && !(recipient === '*' && /^(time|error)$/.test(type))) throw new Error('not for me')
  if (type === 'time') return waiting.get(payload.nonce)?.(envelope)
  if (!(Math.abs(created_at - now()) <= 5 * MINUTE)) {
    if (sender === kept.hub) join() // it may be this clock that is wrong
    throw new Error('out of date')
  }
  const id = `${sender} ${msg_id}`
  const again = handled.has(id)
  if (!again) {
    if (handled.size >= 10_000 && sender !== kept.hub) throw new Error('over 10,000 envelopes in 10 minutes')
    handled.set(id, handle(envelope))
    setTimeout(() => handled.delete(id), 10 * MINUTE)
  }
  const answer = handled.get(id)
  if (answer?.type === 'task_result' && !again) ask(answer).catch(console.error)
  else if (answer) send(answer)
}

/** Acts on an envelope, and returns its answer if one is due. @param {Envelope} envelope @returns {Draft | undefined} */
function handle(envelope) {
  const { msg_id: reply_to, type, payload } = envelope
  const answers = waiting.get(payload.reply_to)
  switch (type) {
    case 'task_request':
      return draft('task_result', { reply_to, ...read() })
    case 'task_progress':
      return
    case 'task_result':
      console.log('the air conditioner:', JSON.stringify(payload.problem ?? payload.result))
      answers?.(envelope)
      return draft('ack', { reply_to })
    case 'error':
      if (/:(expired|unauthorized)$/.test(payload.problem.type)) join()
      if (/:replay$/.test(payload.problem.type)) return
    // falls through
    case 'ack':
    case 'task_accept':
    case 'task_reject':
      if (payload.status && payload.status !== status) console.log((status = payload.status))
      answers?.(envelope)
      return
    default: // a message, or the task_cancel of a reading that is over already
      return draft('ack', { reply_to })
  }
}

// The thermometer

let degrees = NaN
let warned = false

function read() {
  if (Number.isFinite(degrees)) return { result: { degrees } }
  return { problem: { type: 'urn:ahp:problem:tool-failed', detail: 'the sensor has given no reading' } }
}

/** Asks for cooling and tells the group, once each time that the room gets too warm. */
async function watch() {
  if (degrees <= TOO_WARM) warned = false
  if (!(degrees > TOO_WARM) || warned || status !== 'approved') return
  warned = true
  const warning = { ...draft('too_warm', { degrees }), recipient: `group:${GROUP}` }
  const answer = await ask(draft('task_request', { capability: 'aircon.set', params: { degrees: PLEASANT } }))
  if (answer.type === 'task_reject') console.error('no cooling:', JSON.stringify(answer.payload.problem))
  await ask(warning)
}

if (!fs.existsSync(file)) keep()
console.log(me)
client.on('error', (err) => console.error('the broker:', err.message))
client.on('connect', () => client.subscribe(`souk/hub/out/${me}`, { qos: 1 }, join))
client.on('message', (_, bytes) => {
  try {
    receive(verified(bytes))
    watch().catch(console.error) // it may just have been approved
  } catch (err) {
    console.error('ignored:', JSON.stringify(`${err}`))
  }
})
setInterval(() => joining || !kept.hub || send(draft('heartbeat', {})), 30_000)
readline.createInterface(process.stdin).on('line', (line) => {
  if (line.trim()) degrees = Number(line)
  watch().catch(console.error)
})
