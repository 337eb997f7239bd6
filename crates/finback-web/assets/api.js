// Calls the master's API.

/** The path under which a proxy serves the console, such as `/finback`. It is empty if there is none. */
export const ROOT = new URL("../..", import.meta.url).pathname.slice(0, -1);

/** The path of the page's project below that, such as `/projects/web`. It is empty for `default`. */
export const PROJECT = ROOT + (document.documentElement.dataset.project ?? "");

/** Unlike the cookie, the proof is kept apart from other ports of this host, and is never sent unasked. */
const PROOF_KEY = `finback-proof${ROOT}`;

/**
 * @typedef {{line: number, column: number, message: string, help: string | null}} Problem
 * @typedef {{ok: boolean, status: number, body: any}} Reply
 */

/** @param {string} proof */
export function keepProof(proof) {
  localStorage.setItem(PROOF_KEY, proof);
}

export function hasProof() {
  return localStorage.getItem(PROOF_KEY) !== null;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Reply>}
 */
export async function call(method, path, body) {
  const headers = { "content-type": "application/json", "finback-proof": localStorage.getItem(PROOF_KEY) ?? "" };
  let status = 0;
  try {
    const reply = await fetch(PROJECT + path, { method, headers, body: JSON.stringify(body) });
    status = reply.status;
    return { ok: reply.ok, status, body: await reply.json() };
  } catch {
    // There was no reply, or only a proxy's.
    const error = status === 413
      ? "this is more than the proxy in front of the master lets through"
      : "the master did not answer, so this may or may not have taken effect";
    return { ok: false, status: 0, body: { error } };
  }
}
