// The sign-in page: its form, and the one-time links that lead to it.

import { ROOT, call, hasProof, keepProof } from "./api.js";
import { complain } from "./messages.js";

function goOn() {
  const then = URL.parse(ROOT + (new URLSearchParams(location.search).get("then") ?? "/"), location.origin);
  location.replace(then?.origin === location.origin ? then.href : `${ROOT}/`);
}

/**
 * @param {HTMLFormElement} form
 * @param {import("./api.js").Reply} reply
 */
function finish(form, { ok, body }) {
  if (!ok) return complain(form, body.error);
  keepProof(body.proof);
  goOn();
}

/** @param {HTMLFormElement} form */
async function redeemLink(form) {
  const code = location.hash.slice(1);
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  const reply = await call("POST", "/api/v1/sessions", { code });
  // Whoever has used the link may come by it again.
  const isSignedIn = !reply.ok && hasProof() && (await call("GET", "/api/v1/me")).ok;
  if (isSignedIn) goOn();
  else finish(form, reply);
}

export function startSignIn() {
  const form = document.querySelector("#sign-in form");
  if (!(form instanceof HTMLFormElement)) return;
  form.addEventListener("finback:reply", (event) => {
    if (!(event instanceof CustomEvent)) return;
    event.preventDefault();
    finish(form, event.detail.reply);
  });
  addEventListener("hashchange", () => redeemLink(form));
  redeemLink(form);
}
