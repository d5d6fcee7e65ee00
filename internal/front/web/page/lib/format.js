// @ts-check
// Turns the node's values into words.

/** A key, with the name that the operator gave it. @typedef {{key: string, name?: string}} Who */

/**
 * An amount, which the node gives as a decimal string of sat: "1,200.5 sat".
 * @param {string | number} amount
 */
export function sat(amount) {
  const [whole, fraction] = (typeof amount === "number" ? String(Number(amount.toFixed(3))) : amount).split(".");
  return `${whole.replace(/\B(?=(\d{3})+$)/g, ",")}${fraction ? `.${fraction}` : ""} sat`;
}

/**
 * "free", "5 sat" or "2 sat per 1000 tokens".
 * @param {{price: string, per?: string}} pricing
 */
export function price({ price, per }) {
  if (Number(price) === 0) return "free";
  return per ? `${sat(price)} per ${per.replace("_", " ").replace(/^(byte|token)s$/, "$1")}` : sat(price);
}

/**
 * The start of a key, which commands accept for the whole.
 * @param {string} key
 */
export function shortKey(key) {
  return key.slice(0, "ed25519:".length + 10);
}

/** @param {Who} who */
export function nameOf(who) {
  return who.name || shortKey(who.key);
}

/**
 * Cuts text to at most so many characters.
 * @param {string} text
 * @param {number} most
 */
export function clip(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/**
 * "1 tool", "1,200 tools".
 * @param {number} n
 * @param {string} one
 * @param {string} [many]
 */
export function count(n, one, many = `${one}s`) {
  return `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
}

const dayAndTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const withYear = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * A time in the reader's zone, with its year unless that is this one.
 * @param {string | number | Date} time
 */
export function when(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return String(time);
  return (date.getFullYear() === new Date().getFullYear() ? dayAndTime : withYear).format(date);
}
