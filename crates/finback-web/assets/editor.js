// Has the master check a workflow as it is typed, and shows each error on its line.

import { call, prose, request } from "./forms.js";

const TYPING_PAUSE_MS = 400;

/** @typedef {import("./forms.js").Problem} Problem */

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} content
 */
function element(tag, className, content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

/**
 * The backdrop lies beneath the text area, gives it its size, and holds the line numbers and the errors.
 * @param {HTMLTextAreaElement} area
 * @param {Problem[]} problems
 */
function paint(area, problems) {
  const lines = area.value.split("\n").map((text, place) => {
    const problem = problems.find(({ line }) => line === place + 1);
    if (!problem) return element("div", "", [text]);
    const chars = [...text];
    const [before, rest] = [chars.slice(0, problem.column - 1).join(""), chars.slice(problem.column - 1).join("")];
    const word = /^[^\s:,]*/.exec(rest)?.[0] ?? "";
    return element("div", "wrong", [before, element("u", "", [word]), rest.slice(word.length), element("em", "", [problem.message])]);
  });
  area.previousElementSibling?.replaceChildren(...lines);
}

/**
 * @param {HTMLTextAreaElement} area
 * @param {Problem} problem
 */
function entry(area, { line, column, message, help }) {
  const button = element("button", "wrong", [element("b", "", [`Line ${line}`]), " ", ...prose(help ? `${message} (${help})` : message)]);
  button.setAttribute("type", "button");
  button.addEventListener("click", () => {
    const lines = area.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
    const place = start + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
    area.setSelectionRange(place, place);
    area.focus();
    area.previousElementSibling?.children[line - 1]?.scrollIntoView({ block: "nearest" });
  });
  return button;
}

/**
 * @param {HTMLTextAreaElement} area
 * @param {import("./forms.js").Reply} reply
 */
function judge(area, { ok, body }) {
  /** @type {Problem[]} */
  const problems = body.problems ?? [];
  /** @type {string[]} */
  const warnings = ok ? body[0].warnings : [];
  const verdict = ok
    ? [element("p", "fine", ["No errors."]), ...warnings.map((warning) => element("p", "doubtful", ["Warning: ", ...prose(warning)]))]
    : [element("p", "wrong", prose(body.error))];
  document.getElementById("verdict")?.replaceChildren(...(problems.length ? problems.map((problem) => entry(area, problem)) : verdict));
  area.ariaInvalid = String(!ok);
  paint(area, problems);
}

/**
 * Tab is left alone, so that the keyboard can leave the editor.
 * @param {HTMLTextAreaElement} area
 * @param {KeyboardEvent} event
 */
function assist(area, event) {
  if ((event.ctrlKey || event.metaKey) && event.key === "s") {
    event.preventDefault();
    area.form?.requestSubmit();
  } else if (event.key === "Enter" && !event.isComposing) {
    event.preventDefault();
    const line = area.value.slice(0, area.selectionStart).split("\n").pop() ?? "";
    // No other way of inserting keeps the undo history.
    document.execCommand("insertText", false, `\n${/^ */.exec(line)?.[0]}${/: *\|?$/.test(line) ? "  " : ""}`);
  }
}

/**
 * Offers to go on from a version that someone else has saved meanwhile.
 * @param {HTMLFormElement} form
 */
async function offerToReplace(form) {
  const application = JSON.parse(form.dataset.body ?? "{}");
  const [file, offer] = [application.workflows[0], document.getElementById("conflict")];
  const button = offer?.querySelector("button");
  if (!offer || !button || !file.replaces) return;
  const { ok, body: versions } = await call("GET", `/api/v1/workflows/${encodeURIComponent(file.default_name)}/versions`);
  if (!ok || versions[0].number === file.replaces) return;
  offer.hidden = false;
  button.onclick = () => {
    Object.assign(file, { replaces: versions[0].number, files: versions[0].files });
    form.dataset.body = JSON.stringify(application);
    offer.hidden = true;
    form.requestSubmit();
  };
}

export function startEditor() {
  const area = document.querySelector(".editor textarea");
  if (!(area instanceof HTMLTextAreaElement && area.form)) return;
  const form = area.form;
  let saved = area.defaultValue.replaceAll("\r\n", "\n");
  /** @type {number | undefined} */
  let timer;
  const check = async () => {
    const [text, { path, body }] = [area.value, request(form)];
    const reply = await call("POST", path, { ...body, dry_run: true });
    if (text === area.value) judge(area, reply);
  };
  area.addEventListener("input", () => {
    paint(area, []);
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE_MS);
  });
  area.addEventListener("keydown", (event) => assist(area, event));
  form.addEventListener("finback:reply", (event) => {
    if (!(event instanceof CustomEvent)) return;
    if (event.detail.ok) saved = area.value;
    if (event.detail.status === 409) offerToReplace(form);
    judge(area, event.detail);
  });
  addEventListener("beforeunload", (event) => area.value === saved || event.preventDefault());
  paint(area, []);
  check();
}
