// @ts-check
// Runs the node's operations.

/** @typedef {{type: string, title?: string, detail?: string, hint?: string, suggestions?: string[]}} ProblemJSON */
/** @typedef {{response: any, output: string, truncated?: boolean, problem?: Problem}} Answer */

/** The types of the problems that the page finds itself. */
export const lost = "lost";
export const lockedOut = "locked-out";

/** What went wrong, and what to try. */
export class Problem extends Error {
  /** @param {ProblemJSON} problem */
  constructor(problem) {
    super(problem.detail || problem.title || problem.type);
    this.type = problem.type;
    this.hint = problem.hint ?? "";
  }
}

const secretName = "souk-secret";

let onTrial = "";

/**
 * Keeps the secret that the one-time link led to, and takes it out of the address.
 * Any site can link to a false one, which must not push out the true one.
 */
export async function keepSecret() {
  const given = /^#secret=([\w-]+)$/.exec(location.hash);
  if (!given) return;
  history.replaceState(null, "", "#/network");
  onTrial = given[1];
  const refused = await run("network").then(() => false, (problem) => problem.type === lockedOut);
  if (!refused) localStorage.setItem(secretName, onTrial);
  onTrial = "";
}

/**
 * Runs an operation and gives all of its answer, also when it failed.
 * It throws only if the node does not answer or does not let the page in.
 * @param {string} name
 * @param {object} [request]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answer>}
 */
export async function run(name, request = {}, signal = AbortSignal.timeout(60_000)) {
  let reply, text;
  try {
    reply = await fetch(`/op/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "Souk-Secret": onTrial || localStorage.getItem(secretName) || "" },
      body: JSON.stringify(request),
      signal,
    });
    text = await reply.text();
  } catch {
    throw new Problem({ type: lost, detail: "The node does not answer.", hint: "If it has stopped, run `souk up`, and then `souk ui` for a new link." });
  }
  if (reply.status === 401) {
    throw new Problem({ type: lockedOut, detail: "This browser is not signed in.", hint: "Run `souk ui`, and open the link that it prints." });
  }
  const answer = reply.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : { type: "internal", detail: text };
  const problem = answer.problem ?? (reply.ok ? undefined : answer);
  return { ...answer, output: answer.output ?? "", problem: problem && new Problem(problem) };
}

/**
 * Runs an operation and gives its response, or throws its Problem.
 * @param {string} name
 * @param {object} [request]
 * @returns {Promise<any>}
 */
export async function op(name, request) {
  const { response, problem } = await run(name, request);
  if (problem) throw problem;
  return response;
}
