// Follows the present address as an event stream, and goes to others of the same page without a new document.

import { morph } from "./morph.js";
import { arrangePanes, isBeingRead, resumeLog } from "./panes.js";
import { localise } from "./times.js";

const RETRY_AFTER_MS = 2000;
const TYPING_PAUSE_MS = 250;

const main = document.querySelector("main");
/** @type {EventSource | undefined} */
let source;
/** @type {number | undefined} */
let timer;
/** @type {string | undefined} */
let latest;
/** @type {(() => void) | undefined} */
let onArrival;

export function signInAgain() {
  location.assign(`/sign-in?${new URLSearchParams({ then: location.pathname + location.search })}`);
}

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  document.getElementById("offline")?.toggleAttribute("hidden", !isOffline);
}

/** @param {Element} element */
function isInUse(element) {
  const showsSecret = element.matches("form") && element.querySelector(".revealed:not([hidden])") !== null;
  return element.matches("dialog[open], form[aria-busy]") || showsSecret || isBeingRead(element);
}

/** Shows the latest drawing, of which parts may have been held back while they were in use. */
export function redraw() {
  if (!main || latest === undefined) return;
  const template = document.createElement("template");
  template.innerHTML = latest;
  localise(template.content);
  const focusedPart = document.activeElement?.closest("#task, main");
  morph(main, template.content, isInUse);
  // The button that had the focus may be gone.
  if (document.activeElement === document.body && focusedPart instanceof HTMLElement) focusedPart.focus({ preventScroll: true });
  arrangePanes();
}

/** The first event of a new stream is the page as it is now. */
export function refresh() {
  source?.close();
  clearTimeout(timer);
  // A browser has few connections to one host, so a tab that nobody sees must hold none.
  if (document.hidden || !main?.hasAttribute("data-live")) return;
  source = new EventSource(location.pathname + location.search);
  source.onmessage = (event) => {
    /** @type {{title: string, html: string, edition: string}} */
    const { title, html, edition } = JSON.parse(event.data);
    if (edition !== document.documentElement.dataset.edition) return location.reload();
    document.title = title;
    latest = html;
    showOffline(false);
    main.removeAttribute("aria-busy");
    redraw();
    onArrival?.();
    onArrival = undefined;
  };
  source.onerror = async () => {
    source?.close();
    timer = setTimeout(refresh, RETRY_AFTER_MS);
    const status = await fetch(location.href, { method: "HEAD", redirect: "manual" }).then((reply) => reply.status, () => 503);
    // The session has ended, or its role has changed.
    if (status === 0 || status === 403) location.reload();
    else showOffline(status >= 500);
  };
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

/** @param {MouseEvent} event */
function follow(event) {
  const link = event.target instanceof Element ? event.target.closest("a[data-soft]") : null;
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.hasAttribute("data-follow")) resumeLog();
  const then = () => {
    const panel = document.getElementById("task");
    if (link.getAttribute("data-soft") === "top") scrollTo(0, 0);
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
    if (form?.dataset.soft !== "") return;
    const isTyped = target instanceof HTMLInputElement;
    clearTimeout(typing);
    typing = setTimeout(() => filter(form, isTyped), isTyped ? TYPING_PAUSE_MS : 0);
  });
  addEventListener("popstate", () => {
    onArrival = () => main?.querySelectorAll("form").forEach((form) => form.reset());
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("close", redraw, true);
  document.addEventListener("finback:read", redraw);
  refresh();
}
