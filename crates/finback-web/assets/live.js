// Keeps the page current through `hub.js`, and goes to other addresses of the same page without a new document.

import { ROOT } from "./api.js";
import { morph } from "./morph.js";
import { arrangePanes, isBeingRead, resumeLog } from "./panes.js";
import { showSelection } from "./selection.js";
import { localise } from "./times.js";

const TYPING_PAUSE_MS = 250;
/** The hub says something at least every 5 s, even while the master is silent. */
const HUB_SILENT_AFTER_MS = 8000;
const TROUBLES = ["offline", "signed-out", "upgraded"];

/**
 * From the hub comes a drawing of this page or of its navigation, the start of a new connection, trouble, or only a sign of life.
 * @typedef {object} News
 * @property {number} [serial]
 * @property {string} [title]
 * @property {string | null} [html]
 * @property {boolean} [is_last]
 * @property {string} [edition]
 * @property {string} [side]
 * @property {string} [trouble]
 */

const main = document.querySelector("main");
const side = document.querySelector(".side");
/** @type {MessagePort | Worker | undefined} */
let hub;
/** @type {number | undefined} */
let hubTimer;
/**
 * What this page has asked of the hub. Drawings with an earlier serial number are of an earlier address.
 * @type {{address: string | null, is_hidden: boolean, serial: number}}
 */
const wish = { address: null, is_hidden: false, serial: 0 };
/** @type {string | undefined} */
let latest;
/** @type {(() => void) | undefined} */
let onArrival;

export function signInAgain() {
  const path = location.pathname.startsWith(`${ROOT}/`) ? location.pathname.slice(ROOT.length) : location.pathname;
  location.assign(`${ROOT}/sign-in?${new URLSearchParams({ then: path + location.search })}`);
}

/** Leaving such a page would lose what the viewer has typed. */
export function holdsInput() {
  return document.querySelector("dialog[open], .editing") !== null;
}

/** @param {string} [trouble] */
function showTrouble(trouble) {
  for (const id of TROUBLES) document.getElementById(id)?.toggleAttribute("hidden", id !== trouble);
  document.documentElement.toggleAttribute("data-stale", trouble !== undefined);
}

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  localise(template.content);
  return template.content;
}

/** Shows the latest drawing, of which parts may have been held back while they were in use. */
export function redraw() {
  if (!main || latest === undefined) return;
  const focusedPart = document.activeElement?.closest("#task, main");
  let isLogPaused = false;
  morph(main, parse(latest), (element) => {
    isLogPaused ||= isBeingRead(element);
    return element.matches("form[aria-busy], form:has(.revealed:not([hidden]))") || isBeingRead(element);
  });
  document.getElementById("log-paused")?.toggleAttribute("hidden", !isLogPaused);
  // The button that had the focus may be gone.
  if (document.activeElement === document.body && focusedPart instanceof HTMLElement) focusedPart.focus({ preventScroll: true });
  showSelection();
  arrangePanes();
}

/**
 * The viewer's name or role may have changed.
 * @param {string} html
 */
function redrawSide(html) {
  if (!side) return;
  const wanted = parse(html);
  const current = side.querySelector("[aria-current]")?.getAttribute("href");
  wanted.querySelector(`nav [href="${current}"]`)?.setAttribute("aria-current", "page");
  morph(side, wanted, () => false);
}

/** Asks for the page as it is now, and for its changes from then on. */
export function refresh() {
  wish.address = main?.hasAttribute("data-live") ? location.pathname + location.search : null;
  wish.is_hidden = document.hidden;
  wish.serial += 1;
  hub?.postMessage(wish);
}

/** @param {News} news */
function take({ serial, title, html, is_last, edition, side, trouble }) {
  expectNews();
  if (edition && edition !== document.documentElement.dataset.edition) {
    if (!holdsInput()) return location.reload();
    // Its drawings might not suit this script.
    leaveHub();
    showTrouble("upgraded");
  } else if (edition) {
    showTrouble();
  } else if (side) {
    redrawSide(side);
  } else if (trouble === "signed-out" && !holdsInput()) {
    leaveHub();
    signInAgain();
  } else if (trouble) {
    showTrouble(trouble);
  } else if (title && serial === wish.serial) {
    document.title = title;
    if (typeof html === "string") arrive(html);
    // A page that is costly to draw must not be drawn anew with every new connection.
    if (is_last) wish.address = null;
  }
  // This tells the hub that the page is still there.
  hub?.postMessage(wish);
}

/** @param {string} html */
function arrive(html) {
  latest = html;
  main?.removeAttribute("aria-busy");
  redraw();
  onArrival?.();
  onArrival = undefined;
}

/** The browser may end the hub, or the hub may have forgotten this page while the machine slept. */
function expectNews() {
  clearTimeout(hubTimer);
  hubTimer = setTimeout(() => {
    showTrouble("offline");
    leaveHub();
    joinHub();
  }, HUB_SILENT_AFTER_MS);
}

function joinHub() {
  if (hub || !side) return;
  const script = new URL("hub.js", import.meta.url);
  hub = window.SharedWorker ? new SharedWorker(script, { type: "module" }).port : new Worker(script, { type: "module" });
  hub.onmessage = (/** @type {MessageEvent<News>} */ event) => take(event.data);
  expectNews();
  refresh();
}

function leaveHub() {
  clearTimeout(hubTimer);
  if (hub) hub.onmessage = null;
  hub?.postMessage(null);
  hub = undefined;
}

/**
 * @param {string} address
 * @param {{replaces?: boolean, then?: () => void}} options
 */
function go(address, { replaces, then }) {
  const isSame = address === location.pathname + location.search;
  history[replaces || isSame ? "replaceState" : "pushState"](null, "", address);
  main?.setAttribute("aria-busy", "true");
  onArrival = then;
  refresh();
}

/**
 * A run's page shows its most telling task, until the viewer turns to the one that is shown.
 * @param {Event} event
 */
function pinTask({ target }) {
  const panel = target instanceof Element ? target.closest("[data-pin]") : null;
  const address = panel?.getAttribute("data-pin");
  panel?.removeAttribute("data-pin");
  if (!address) return;
  history.replaceState(null, "", address);
  latest = undefined;
  refresh();
}

/** Makes the search boxes say what the page shows. */
function resetFilters() {
  for (const form of main?.querySelectorAll("form") ?? []) {
    if (form.hasAttribute("data-soft")) form.reset();
  }
}

/**
 * A list's next page begins at its top.
 * @param {Element | null} list the part of the page that scrolls by itself, if the list is in one
 */
function showTop(list) {
  if (!list) return scrollTo(0, 0);
  list.scrollTop = 0;
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

/** @param {MouseEvent} event */
function follow(event) {
  const link = event.target instanceof Element ? event.target.closest("a[data-soft]") : null;
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.hasAttribute("data-follow")) resumeLog();
  const list = link.closest(".pane");
  const then = () => {
    const panel = document.getElementById("task");
    resetFilters();
    if (link.getAttribute("data-soft") === "top") showTop(list);
    if (link.getAttribute("data-soft") !== "task" || !panel) return;
    if (panel.getBoundingClientRect().top > innerHeight - 240) panel.scrollIntoView();
    // Without a pointer, the click came from the keyboard.
    if (event.detail === 0) panel.focus({ preventScroll: true });
  };
  go(link.getAttribute("href") ?? "", { then });
}

/**
 * @param {HTMLFormElement} form
 * @param {boolean} replaces
 */
function filter(form, replaces) {
  const given = [...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value);
  go(location.pathname + (given.length ? `?${new URLSearchParams(given)}` : ""), { replaces });
}

export function startLive() {
  document.addEventListener("click", follow);
  for (const kind of ["pointerdown", "keydown", "wheel"]) document.addEventListener(kind, pinTask, { passive: true });
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement && event.target.hasAttribute("data-soft"))) return;
    event.preventDefault();
    filter(event.target, false);
  });
  /** @type {number | undefined} */
  let typing;
  document.addEventListener("input", ({ target }) => {
    const form = target instanceof Element ? target.closest("form") : null;
    const isEmptied = form?.dataset.soft === "enter" && target instanceof HTMLInputElement && target.value === "";
    if (!form || !(form.dataset.soft === "" || isEmptied)) return;
    const isTyped = target instanceof HTMLInputElement && target.type !== "checkbox";
    clearTimeout(typing);
    typing = setTimeout(() => filter(form, isTyped), isTyped ? TYPING_PAUSE_MS : 0);
  });
  addEventListener("popstate", () => {
    onArrival = resetFilters;
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("finback:read", redraw);
  addEventListener("pagehide", leaveHub);
  addEventListener("pageshow", joinHub);
  joinHub();
}
