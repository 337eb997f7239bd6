// Sends forms to the API as JSON. `console/forms.rs` draws them.

import { refresh, signInAgain } from "./live.js";

/** Unlike the cookie, it is kept apart from other ports of this host, and is never sent unasked. */
const PROOF = "finback-proof";
const TOAST_MS = 5000;

/**
 * @typedef {{line: number, column: number, message: string, help: string | null}} Problem
 * @typedef {{ok: boolean, status: number, body: any}} Reply
 */

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Reply>}
 */
export async function call(method, path, body) {
  const headers = { "content-type": "application/json", [PROOF]: localStorage.getItem(PROOF) ?? "" };
  try {
    const reply = await fetch(path, { method, headers, body: JSON.stringify(body) });
    return { ok: reply.ok, status: reply.status, body: await reply.json() };
  } catch {
    return { ok: false, status: 0, body: { error: "the master did not answer, so this may or may not have taken effect" } };
  }
}

/**
 * The path and the body of a form's call.
 * @param {HTMLFormElement} form
 */
export function request(form) {
  let path = form.dataset.path ?? "";
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of form.querySelectorAll("[name]")) {
    if (!(field instanceof HTMLInputElement || field instanceof HTMLSelectElement || field instanceof HTMLTextAreaElement)) continue;
    if (path.includes(`{${field.name}}`)) {
      path = path.replace(`{${field.name}}`, encodeURIComponent(field.value.trim()));
    } else if (field.value !== "" || !("optional" in field.dataset)) {
      // As on the command line, a secret of one line loses its line end.
      const text = field.closest("[data-secret]") ? field.value.replace(/^(.*)\n$/, "$1") : field.value;
      const steps = field.name.split(".");
      const last = steps.pop() ?? "";
      steps.reduce((part, step) => (part[step] ??= Object.create(null)), body)[last] = field.type === "number" ? Number(text) : text;
    }
  }
  return { path, body };
}

/**
 * One of the master's messages, with its `code` set apart.
 * @param {string} message
 */
export function prose(message) {
  const sentence = message.charAt(0).toUpperCase() + message.slice(1);
  return sentence.split("`").map((part, place) => {
    return Object.assign(document.createElement(place % 2 ? "code" : "span"), { textContent: part });
  });
}

/** @type {number | undefined} */
let toastTimer;

/**
 * @param {string} message
 * @param {boolean} isError
 */
function toast(message, isError) {
  const element = document.getElementById("toast");
  if (!element) return;
  element.replaceChildren(...prose(message));
  element.classList.toggle("error", isError);
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), isError ? 3 * TOAST_MS : TOAST_MS);
}

/**
 * @param {HTMLFormElement} form
 * @param {string} message
 */
function complain(form, message) {
  const place = form.querySelector(".problem");
  place?.replaceChildren(...prose(message));
  place?.removeAttribute("hidden");
  if (!place) toast(message, true);
}

/**
 * @param {HTMLFormElement} form
 * @param {Reply} reply
 */
function finishSignIn(form, { ok, body }) {
  if (!ok) return complain(form, body.error);
  localStorage.setItem(PROOF, body.proof);
  const then = URL.parse(new URLSearchParams(location.search).get("then") ?? "/", location.origin);
  location.replace(then?.origin === location.origin ? then.href : "/");
}

/** @param {HTMLFormElement} form */
async function send(form) {
  if (form.hasAttribute("aria-busy")) return;
  const { method = "POST", then, done } = form.dataset;
  const { path, body } = request(form);
  form.setAttribute("aria-busy", "true");
  form.querySelector(".problem")?.setAttribute("hidden", "");
  const reply = await call(method, path, body);
  form.removeAttribute("aria-busy");
  form.dispatchEvent(new CustomEvent("finback:reply", { detail: reply }));

  if (form.closest("#sign-in")) return finishSignIn(form, reply);
  if (reply.status === 401 && !form.closest(".editing")) return signInAgain();
  if (reply.status === 401) return complain(form, "your session has ended; sign in in another tab, and then save again");
  if (!reply.ok) return complain(form, reply.body.error);
  if (then) {
    /** @type {(whole: string, steps: string) => string} */
    const fill = (_, steps) => encodeURIComponent(steps.split(".").reduce((part, step) => part[step], reply.body));
    return location.assign(then.replace(/{(.*?)}/g, fill));
  }
  const shown = form.querySelector("[data-reveal]");
  if (shown) {
    shown.textContent = reply.body[shown.getAttribute("data-reveal") ?? ""] ?? reply.body;
    shown.closest(".revealed")?.removeAttribute("hidden");
  } else {
    form.closest("dialog")?.close();
  }
  if (done) toast(done, false);
  refresh();
}

/** @param {MouseEvent} event */
async function press({ target }) {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const dialog = document.getElementById(button.dataset.open ?? "");
  if (dialog instanceof HTMLDialogElement) {
    dialog.querySelectorAll("input[data-random]").forEach((field) => field.setAttribute("value", crypto.randomUUID()));
    dialog.showModal();
  } else if ("close" in button.dataset) {
    button.closest("dialog")?.close();
  } else if ("copy" in button.dataset && button.previousElementSibling) {
    getSelection()?.selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent ?? "");
    toast("copied", false);
  }
}

/**
 * No password or secret stays in a dialog that is closed.
 * @param {Event} event
 */
function clear({ target }) {
  if (!(target instanceof HTMLDialogElement)) return;
  target.querySelectorAll("form").forEach((form) => form.reset());
  target.querySelectorAll(".problem, .revealed").forEach((part) => part.setAttribute("hidden", ""));
  target.querySelector("[data-reveal]")?.replaceChildren();
}

async function redeemLink() {
  const [form, code] = [document.querySelector("#sign-in form"), location.hash.slice(1)];
  if (!(form instanceof HTMLFormElement) || !code) return;
  history.replaceState(null, "", location.pathname + location.search);
  finishSignIn(form, await call("POST", "/api/v1/sessions", { code }));
}

export function startForms() {
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement && event.target.dataset.path)) return;
    event.preventDefault();
    send(event.target);
  });
  // Most values are one line, so Enter sends, and Shift with Enter begins another.
  document.addEventListener("keydown", (event) => {
    const field = event.target;
    const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (!(sends && field instanceof HTMLTextAreaElement && field.closest("dialog") && !field.value.includes("\n"))) return;
    event.preventDefault();
    field.form?.requestSubmit();
  });
  document.addEventListener("click", press);
  document.addEventListener("close", clear, true);
  for (const field of document.querySelectorAll("input[data-zone]")) {
    field.setAttribute("value", Intl.DateTimeFormat().resolvedOptions().timeZone);
  }
  addEventListener("hashchange", redeemLink);
  redeemLink();
}
