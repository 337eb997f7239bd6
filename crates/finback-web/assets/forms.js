// Sends forms to the API as JSON. `console/forms.rs` draws them.

import { PROJECT, ROOT, call } from "./api.js";
import { holdsInput, refresh, signInAgain } from "./live.js";
import { ask, clearProblem, complain, toast } from "./messages.js";
import { listSelection, sendEach } from "./selection.js";

const DOUBLE_CLICK_MS = 500;
const SLOW_REPLY_MS = 5000;

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

/** What the viewer must mend before a form can be sent. */
class BadInput extends Error {}

/**
 * @param {string} text
 * @returns {Record<string, string>}
 */
function parsePairs(text) {
  const pairs = Object.create(null);
  for (const line of text.split("\n").filter((line) => line.trim())) {
    const [, name, value] = /^\s*([^=\s]+)=(.*)$/.exec(line) ?? [];
    if (name === undefined) throw new BadInput(`write \`${line}\` as NAME=VALUE, with no space before the =`);
    if (name in pairs) throw new BadInput(`\`${name}\` is given twice`);
    pairs[name] = value;
  }
  return pairs;
}

/** @param {Field} field */
function isLeftOut(field) {
  if (field instanceof HTMLInputElement && field.type === "checkbox") return !field.checked;
  if (field instanceof HTMLTextAreaElement && "preset" in field.dataset) return field.value === field.defaultValue;
  return field.value === "" && "optional" in field.dataset;
}

/** @param {Field} field */
function valueOf(field) {
  if (field.type === "number") return Number(field.value);
  if ("list" in field.dataset) return field.value.split(",").map((part) => part.trim()).filter(Boolean);
  if ("pairs" in field.dataset) return parsePairs(field.value);
  // As on the command line, a secret of one line loses its line end.
  return "secret" in field.dataset ? field.value.replace(/^(.*)\n$/, "$1") : field.value;
}

/** @param {Field} field */
function pathSegment(field) {
  const text = field.value.trim();
  // A browser would drop each of these from the path.
  if (["", ".", ".."].includes(text)) throw new BadInput(`the ${field.name} cannot be blank, \`.\` or \`..\``);
  return encodeURIComponent(text);
}

/**
 * The path and the body of a form's call.
 * @param {HTMLFormElement} form
 */
export function request(form) {
  let path = form.dataset.path ?? "";
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of /** @type {NodeListOf<Field>} */ (form.querySelectorAll("[name]"))) {
    if (path.includes(`{${field.name}}`)) {
      path = path.replace(`{${field.name}}`, pathSegment(field));
    } else if (!isLeftOut(field)) {
      const steps = field.name.split(".");
      const last = steps.pop() ?? "";
      const part = steps.reduce((outer, step) => (outer[step] ??= Object.create(null)), body);
      if (field.type !== "checkbox") part[last] = valueOf(field);
      else if (Array.isArray(part[last])) part[last].push(field.value);
      else part[last] = true;
    }
  }
  return { path, body };
}

/**
 * @param {HTMLFormElement} form
 * @param {{allowsEmpty?: boolean, replaces?: boolean}} [answers] what the viewer has been asked, and has agreed to
 */
async function submit(form, answers = {}) {
  if (form.hasAttribute("aria-busy")) return;
  const empty = [...form.querySelectorAll("textarea")].filter((field) => "wanted" in field.dataset && field.value === "");
  if (empty.length > 0 && !answers.allowsEmpty) {
    const names = empty.map((field) => `\`${field.name.split(".").pop()}\``).join(", ");
    return ask(form, `nothing is given for ${names}.`, "Start with an empty value", () => submit(form, { allowsEmpty: true }));
  }
  form.setAttribute("aria-busy", "true");
  clearProblem(form);
  try {
    await (form.querySelector("[data-each]") ? sendEach(form) : send(form, answers.replaces ?? false));
  } catch (error) {
    if (!(error instanceof BadInput)) throw error;
    complain(form, error.message);
  } finally {
    form.removeAttribute("aria-busy");
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {boolean} replaces
 */
async function send(form, replaces) {
  const { path, body } = request(form);
  if (replaces) body.only_new = false;
  const slow = "the master has not answered yet; this may still take effect, even if you leave";
  const timer = setTimeout(() => complain(form, slow), SLOW_REPLY_MS);
  const reply = await call(form.dataset.method ?? "POST", path, body);
  clearTimeout(timer);
  clearProblem(form);
  // A page with more to do about the reply cancels this event.
  if (!form.dispatchEvent(new CustomEvent("finback:reply", { detail: { sent: body, reply }, cancelable: true }))) return;

  if (reply.ok) {
    conclude(form, reply.body);
  } else if (reply.body.code === "already_exists" && "only_new" in body) {
    ask(form, `${reply.body.error}.`, "Replace it", () => submit(form, { replaces: true }));
  } else if (reply.status !== 401) {
    complain(form, reply.body.error);
  } else if (holdsInput()) {
    complain(form, "your session has ended; sign in in another tab, and then try again");
  } else {
    signInAgain();
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {any} result
 */
function conclude(form, result) {
  const { then, done } = form.dataset;
  if (then) {
    /** @type {(whole: string, steps: string) => string} */
    const fill = (_, steps) => encodeURIComponent(steps.split(".").reduce((part, step) => part[step], result));
    const address = then.replace(/{(.*?)}/g, fill);
    return location.assign(address.startsWith("~") ? ROOT + address.slice(1) : PROJECT + address);
  }
  const shown = form.querySelector("[data-reveal]");
  if (shown) {
    shown.textContent = result[shown.getAttribute("data-reveal") ?? ""] ?? result;
    shown.closest(".revealed")?.removeAttribute("hidden");
  } else {
    form.closest("dialog")?.close();
  }
  if (done) toast(done);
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
  listSelection(dialog);
  dialog.addEventListener("input", () => {
    renewKey(dialog);
    // A question that was asked was about other values.
    clearProblem(dialog);
  });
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
  } else if (button.dataset.copy) {
    await copyVersion(button.dataset.copy);
  } else if ("copy" in button.dataset && button.previousElementSibling) {
    getSelection()?.selectAllChildren(button.previousElementSibling);
    await copy(button.previousElementSibling.textContent ?? "");
  }
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("copied");
  } catch {
    toast("the browser does not let this page use the clipboard", true);
  }
}

/**
 * The page may show only a part of the text.
 * @param {string} path
 */
async function copyVersion(path) {
  const { ok, body } = await call("GET", path);
  if (ok) await copy(body.source);
  else toast(body.error, true);
}

export function startForms() {
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement && event.target.dataset.path)) return;
    event.preventDefault();
    submit(event.target);
  });
  // Enter begins another line, since a value may have several.
  document.addEventListener("keydown", (event) => {
    const field = event.target;
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (sends && field instanceof HTMLTextAreaElement && field.closest("dialog")) field.form?.requestSubmit();
  });
  document.addEventListener("click", dropSecondClick, true);
  // Two clicks with typing between them are two decisions.
  document.addEventListener("input", () => (lastPress = undefined));
  document.addEventListener("click", press);
  // No secret may be there after Back.
  addEventListener("pagehide", () => document.querySelector("body > dialog")?.remove());
}
