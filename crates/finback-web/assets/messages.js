// Tells the viewer what has come of an action.

const TOAST_MS = 5000;

/** @type {number | undefined} */
let toastTimer;

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} content
 */
export function element(tag, className, content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

/**
 * One of the master's messages, with its `code` set apart.
 * @param {string} message
 */
export function prose(message) {
  const sentence = message.charAt(0).toUpperCase() + message.slice(1);
  return sentence.split("`").map((part, place) => element(place % 2 ? "code" : "span", "", [part]));
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * @param {string} message
 * @param {boolean} [isError]
 */
export function toast(message, isError = false) {
  const place = document.getElementById("toast");
  if (!place) return;
  place.replaceChildren(...prose(message));
  place.classList.toggle("error", isError);
  place.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (place.hidden = true), isError ? 3 * TOAST_MS : TOAST_MS);
}

/**
 * @param {HTMLFormElement} form
 * @param {string} message
 */
export function complain(form, message) {
  const place = form.querySelector(".problem");
  place?.replaceChildren(...prose(message));
  place?.removeAttribute("hidden");
  place?.scrollIntoView({ block: "nearest" });
  if (!place) toast(message, true);
}

/**
 * Asks before going on. The answer has a button of its own, so that a second Enter cannot give it.
 * @param {HTMLFormElement} form
 * @param {string} question
 * @param {string} answer
 * @param {() => void} goOn
 */
export function ask(form, question, answer, goOn) {
  const button = element("button", "button small", [answer]);
  button.setAttribute("type", "button");
  button.addEventListener("click", goOn);
  complain(form, question);
  form.querySelector(".problem")?.append(button);
}

/** @param {ParentNode} form */
export function clearProblem(form) {
  form.querySelector(".problem")?.setAttribute("hidden", "");
}
