// Selecting several runs of a list, and doing one thing to all. `console/selection.rs` draws the parts.

import { call } from "./api.js";
import { complain, count, element, toast } from "./messages.js";

function boxes() {
  return /** @type {HTMLInputElement[]} */ ([...document.querySelectorAll("input[data-run]")]);
}

/**
 * @param {HTMLInputElement} box
 * @param {string} action
 */
function suits(box, action) {
  return box.dataset.suits?.split(" ").includes(action) ?? false;
}

/** @param {string} action */
function selectedFor(action) {
  return boxes().filter((box) => box.checked && suits(box, action));
}

/** Brings the toolbar in step with the boxes. Each drawing undoes that, since the master knows of no selection. */
export function showSelection() {
  const toolbar = document.getElementById("selection");
  const all = document.getElementById("pick-all");
  if (!toolbar) return;
  const selected = boxes().filter((box) => box.checked).length;
  toolbar.hidden = selected === 0;
  toolbar.querySelector("b")?.replaceChildren(`${count(selected, "run")} selected`);
  for (const button of toolbar.querySelectorAll("[data-open]")) {
    const action = button.getAttribute("data-open")?.replace("each-", "") ?? "";
    button.toggleAttribute("disabled", selectedFor(action).length === 0);
  }
  if (all instanceof HTMLInputElement) {
    all.checked = selected > 0 && selected === boxes().length;
    all.indeterminate = selected > 0 && !all.checked;
  }
}

/**
 * Lists the runs in a dialog that has just opened. They are the ones that it acts on, whatever the page does meanwhile.
 * @param {HTMLDialogElement} dialog
 */
export function listSelection(dialog) {
  const list = dialog.querySelector("[data-each]");
  if (!list) return;
  const suited = selectedFor(list.getAttribute("data-each") ?? "");
  for (const box of suited) {
    const names = box.closest("tr")?.querySelectorAll(".name, .tag") ?? [];
    const entry = element("li", "", [[...names].map((name) => name.textContent).join(" "), " ", element("span", "id", [box.dataset.run ?? ""])]);
    entry.dataset.id = box.dataset.run;
    entry.toggleAttribute("data-has-latest", suits(box, "latest"));
    list.append(entry);
  }
  const others = boxes().filter((box) => box.checked).length - suited.length;
  if (others > 0) list.after(element("p", "muted", [`This leaves out ${count(others, "selected run")} whose state does not allow this.`]));
}

/**
 * Makes the form's call for each listed run, oldest first. Those that are refused stay listed.
 * @param {HTMLFormElement} form
 */
export async function sendEach(form) {
  const wantsLatest = new FormData(form).get("latest") === "true";
  const entries = [...form.querySelectorAll("li")].reverse();
  const refusals = [];
  for (const entry of entries) {
    const run = entry.dataset.id ?? "";
    const query = wantsLatest && entry.hasAttribute("data-has-latest") ? "?latest=true" : "";
    const reply = await call("POST", form.dataset.path?.replace("{run}", run) + query);
    if (!reply.ok) {
      refusals.push(`\`${run}\`: ${reply.body.error}`);
      continue;
    }
    entry.remove();
    for (const box of boxes()) box.checked &&= box.dataset.run !== run;
  }
  showSelection();
  const done = `done for ${count(entries.length - refusals.length, "run")}`;
  if (refusals.length > 0) return complain(form, [`${done}, but not for these:`, ...refusals].join("\n"));
  form.closest("dialog")?.close();
  toast(`${done}.`);
}

export function startSelection() {
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.id === "pick-all") {
      for (const box of boxes()) box.checked = target.checked;
    }
    showSelection();
  });
  showSelection();
}
