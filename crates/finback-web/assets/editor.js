// Has the master check a workflow as it is typed, and shows each error on its line.

import { PROJECT, call } from "./api.js";
import { request } from "./forms.js";
import { clearProblem, complain, count, element, prose, toast } from "./messages.js";

const TYPING_PAUSE_MS = 400;

/**
 * @typedef {import("./api.js").Problem} Problem
 * @typedef {{number: number, timezone: string | null, files: object | null}} Version
 */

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
 * What there is to say of a text without errors.
 * @param {string} text
 * @param {{warnings: string[], schedule: {timezone: string, next: string[]} | null}} applied
 */
function approval(text, { warnings, schedule }) {
  const lines = [element("p", "fine", ["No errors."])];
  if (schedule) {
    const next = schedule.next.length > 0 ? `It fires next at ${schedule.next[0]}` : "It will not fire again";
    const namesZone = /^[^#]*\btimezone["']?\s*:/m.test(text);
    const hint = namesZone ? "" : " The text names no time zone; to use another, give the schedule a `timezone`.";
    lines.push(element("p", "calm", prose(`${next}, in ${schedule.timezone}.${hint}`)));
  }
  return [...lines, ...warnings.map((warning) => element("p", "doubtful", ["Warning: ", ...prose(warning)]))];
}

/**
 * @param {HTMLTextAreaElement} area
 * @param {import("./api.js").Reply} reply
 */
function judge(area, { ok, body }) {
  /** @type {Problem[]} */
  const problems = body.problems ?? [];
  let verdict = problems.map((problem) => entry(area, problem));
  if (ok) verdict = approval(area.value, body[0]);
  else if (body.code === "outdated") verdict = [element("p", "doubtful", ["A later version has been saved. Save, to merge with it first."])];
  else if (problems.length === 0) verdict = [element("p", "wrong", prose(body.error))];
  document.getElementById("verdict")?.replaceChildren(...verdict);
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
 * Changes what is sent beside the text.
 * @param {HTMLFormElement} form
 * @param {(application: any) => void} change
 */
function amend(form, change) {
  const application = JSON.parse(form.dataset.body ?? "{}");
  change(application);
  form.dataset.body = JSON.stringify(application);
}

/**
 * Makes the text an edit of this version, with its files and its time zone.
 * @param {HTMLFormElement} form
 * @param {string} name
 * @param {Version} version
 */
function rebase(form, name, { number, timezone, files }) {
  amend(form, (application) => {
    Object.assign(application.workflows[0], { default_name: name, replaces: number, files });
    application.timezone = timezone ?? application.timezone;
  });
  document.getElementById("base")?.replaceChildren(String(number));
}

/**
 * @param {HTMLTextAreaElement} area
 * @param {string} text
 */
function setText(area, text) {
  area.value = text;
  area.dispatchEvent(new Event("input"));
}

/**
 * All that has changed from one version to another, as the workflow's page shows it.
 * @param {string} name
 * @param {number} base
 * @param {number} latest
 */
async function changesBetween(name, base, latest) {
  const address = `${PROJECT}/workflows/${encodeURIComponent(name)}?view=changes&version=${latest}&base=${base}`;
  const page = await fetch(address).then((reply) => reply.text(), () => "");
  const changes = new DOMParser().parseFromString(page, "text/html").getElementById("changes");
  return changes ?? element("p", "quiet", [`What has changed since version ${base} cannot be shown.`]);
}

/**
 * Takes in what others have saved meanwhile, and shows it. Nothing is saved until the viewer has seen the result.
 * @param {HTMLTextAreaElement} area
 * @param {HTMLFormElement} form
 */
async function merge(area, form) {
  const { default_name: name, replaces: base } = request(form).body.workflows[0];
  const mine = area.value;
  const { ok, body } = await call("POST", `/api/v1/workflows/${encodeURIComponent(name)}/merge`, { base, source: mine });
  if (!ok) return complain(form, body.error);
  const changes = await changesBetween(name, base, body.latest.number);
  if (area.value !== mine) return merge(area, form);

  rebase(form, name, body.latest);
  setText(area, body.source);
  const notice = document.getElementById("merged");
  const goBack = notice?.querySelector("button");
  if (!notice || !goBack) return;
  const next = body.conflicts > 0
    ? `In ${count(body.conflicts, "place")} you changed the same lines, and both are in your text, from \`<<<<<<<\` to \`>>>>>>>\`. Keep what is right, and save again.`
    : "They are merged into your text. Check it, and save again.";
  notice.querySelector("p")?.replaceChildren(...prose(`not saved yet: these changes were made from version ${base} to ${body.latest.number}. ${next}`));
  notice.querySelector(".pane")?.replaceChildren(changes);
  notice.hidden = false;
  goBack.hidden = false;
  goBack.onclick = () => {
    setText(area, mine);
    notice.querySelector("p")?.replaceChildren("Saving now undoes these changes to the text.");
  };
  // Going back would lose what is typed from here on.
  area.addEventListener("input", () => (goBack.hidden = true), { once: true });
}

export function startEditor() {
  const area = document.querySelector(".editor textarea");
  if (!(area instanceof HTMLTextAreaElement && area.form)) return;
  const form = area.form;
  amend(form, (application) => (application.timezone ??= Intl.DateTimeFormat().resolvedOptions().timeZone));
  let saved = area.defaultValue;
  /** @type {number | undefined} */
  let timer;
  const check = async () => {
    const text = area.value;
    const basis = form.dataset.body;
    const { path, body } = request(form);
    const reply = await call("POST", path, { ...body, dry_run: true });
    if (text === area.value && basis === form.dataset.body) judge(area, reply);
  };
  area.addEventListener("input", () => {
    paint(area, []);
    clearProblem(form);
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE_MS);
  });
  area.addEventListener("keydown", (event) => assist(area, event));
  form.addEventListener("finback:reply", (event) => {
    if (!(event instanceof CustomEvent)) return;
    const { sent, reply } = event.detail;
    const [file] = sent.workflows;
    if (reply.body.code === "outdated") {
      event.preventDefault();
      merge(area, form);
      return;
    }
    if (reply.ok) saved = file.source;
    if (area.value === file.source) return judge(area, reply);
    if (!reply.ok) return;
    // More has been typed since, which leaving the page would lose.
    event.preventDefault();
    const [{ name, version, schedule }] = reply.body;
    rebase(form, name, { number: version, timezone: schedule?.timezone, files: file.files });
    toast(`version ${version} is saved, but not what you have typed since.`);
    check();
  });
  addEventListener("beforeunload", (event) => area.value === saved || event.preventDefault());
  paint(area, []);
  check();
}
