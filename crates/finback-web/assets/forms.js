// Sends forms to the API as JSON. `console/forms.rs` draws them.

import { holdsInput, refresh, signInAgain } from "./live.js";

/** Unlike the cookie, it is kept apart from other ports of this host, and is never sent unasked. */
const PROOF = "finback-proof";
const TOAST_MS = 5000;
const DOUBLE_CLICK_MS = 500;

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
  if (reply.status === 401 && !holdsInput()) return signInAgain();
  if (reply.status === 401) return complain(form, "your session has ended; sign in in another tab, and then try again");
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

/**
 * A form's key makes it safe to send the same request again. Other values are another request.
 * @param {ParentNode} root
 */
function renewKey(root) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  for (const field of root.querySelectorAll("input[data-random]")) field.setAttribute("value", key);
}

/**
 * Opens a copy outside `main`, where no new drawing can change or remove it. Closing it removes all that was typed.
 * @param {HTMLDialogElement} original
 */
function open(original) {
  const dialog = /** @type {HTMLDialogElement} */ (original.cloneNode(true));
  dialog.removeAttribute("id");
  renewKey(dialog);
  dialog.addEventListener("input", () => renewKey(dialog));
  dialog.addEventListener("close", () => dialog.remove());
  // Coming first, it is found in place of the original.
  document.body.prepend(dialog);
  dialog.showModal();
}

/** @type {{time: number, x: number, y: number} | undefined} */
let lastPress;

/**
 * After the first click of two, the button in that place may already do the opposite.
 * @param {MouseEvent} event
 */
function dropSecondClick(event) {
  const button = event.target instanceof Element ? event.target.closest("form[data-path] button, [data-open]") : null;
  const isFromKeyboard = event.detail === 0;
  if (!button || isFromKeyboard) return;
  const { timeStamp: time, clientX: x, clientY: y } = event;
  if (lastPress && time - lastPress.time < DOUBLE_CLICK_MS && Math.hypot(x - lastPress.x, y - lastPress.y) < 8) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastPress = { time, x, y };
  }
}

/** @param {MouseEvent} event */
async function press({ target }) {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const dialog = document.getElementById(button.dataset.open ?? "");
  if (dialog instanceof HTMLDialogElement) {
    open(dialog);
  } else if ("close" in button.dataset) {
    button.closest("dialog")?.close();
  } else if ("copy" in button.dataset && button.previousElementSibling) {
    getSelection()?.selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent ?? "");
    toast("copied", false);
  }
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
  // Enter begins another line, since a value may have several.
  document.addEventListener("keydown", (event) => {
    const field = event.target;
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (sends && field instanceof HTMLTextAreaElement && field.closest("dialog")) field.form?.requestSubmit();
  });
  document.addEventListener("click", dropSecondClick, true);
  document.addEventListener("click", press);
  // No secret may be there after Back.
  addEventListener("pagehide", () => document.querySelector("body > dialog")?.remove());
  for (const field of document.querySelectorAll("input[data-zone]")) {
    field.setAttribute("value", Intl.DateTimeFormat().resolvedOptions().timeZone);
  }
  addEventListener("hashchange", redeemLink);
  redeemLink();
}
