// What scrolls within a page: the log that follows its end, and the graph that pans and zooms.

const AT_END_PX = 24;
const DRAG_PX = 4;
const LEAST_LOG_PX = 170;
const LEAST_GRAPH_PX = 130;
const MARGIN_PX = 20;
const LEAST_READABLE_ZOOM = 0.72;

/** @type {WeakSet<Element>} */
const arranged = new WeakSet();
/**
 * Logs that the viewer has scrolled away from their end.
 * @type {WeakSet<Element>}
 */
const held = new WeakSet();

/**
 * A growing log stands still while it is scrolled back or has text selected.
 * @param {Element} element
 */
export function isBeingRead(element) {
  if (!element.matches(".log[data-scroll=follow]")) return false;
  const selection = getSelection();
  return held.has(element) || (selection?.isCollapsed === false && element.contains(selection.anchorNode));
}

export function resumeLog() {
  document.querySelectorAll(".log").forEach((log) => held.delete(log));
  getSelection()?.removeAllRanges();
}

/**
 * @param {Element} pane
 * @param {Element | null} target
 */
function centre(pane, target) {
  if (!target) return;
  const [outer, inner] = [pane.getBoundingClientRect(), target.getBoundingClientRect()];
  if (inner.left < outer.left || inner.right > outer.right) pane.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
}

/**
 * Keeps the point at `x` and `y` of the canvas in its place.
 * @param {HTMLElement} canvas
 * @param {(present: number, fitting: number) => number} choose
 */
function zoom(canvas, choose, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const graph = canvas.querySelector("svg");
  if (!graph) return;
  const { width, height } = graph.viewBox.baseVal;
  const present = graph.getBoundingClientRect().width / width;
  const fitting = Math.min(1, (canvas.offsetWidth - 2) / width, (parseFloat(getComputedStyle(canvas).maxHeight) - 2) / height);
  const scale = Math.min(Math.max(choose(present, fitting), Math.min(fitting, 0.5)), 2);
  const [left, top] = [canvas.scrollLeft + x, canvas.scrollTop + y];
  graph.style.width = `${width * scale}px`;
  graph.style.height = `${height * scale}px`;
  canvas.scrollTo((left * scale) / present - x, (top * scale) / present - y);
}

/**
 * How far below the window the cause of the chosen task's state would end: the last lines of its log, or else its reason.
 * @param {Element} cause
 */
function overhang(cause) {
  const { top, height } = cause.getBoundingClientRect();
  const needed = cause.matches(".log") ? Math.min(cause.scrollHeight, LEAST_LOG_PX) : height;
  return top + scrollY + needed + MARGIN_PX - innerHeight;
}

/** Takes room from the graph, so that the cause is in sight from the top of the page. */
function fitToWindow() {
  const cause = document.querySelector("#task .log") ?? document.querySelector("#task .reason");
  if (!(cause instanceof HTMLElement)) return;
  const graph = document.querySelector(".stage .canvas");
  if (graph instanceof HTMLElement && overhang(cause) > 1 && graph.offsetHeight > LEAST_GRAPH_PX) {
    graph.style.setProperty("--room", `${Math.max(graph.offsetHeight - overhang(cause), LEAST_GRAPH_PX)}px`);
    centre(graph, graph.querySelector("[aria-current]"));
  }
  const room = innerHeight - cause.getBoundingClientRect().top - scrollY - MARGIN_PX;
  // Where the log is out of sight anyway, as on a phone, it may as well be large.
  if (room >= LEAST_LOG_PX / 2) cause.style.setProperty("--room", `${Math.max(room, LEAST_LOG_PX)}px`);
  else cause.style.removeProperty("--room");
}

/** If what stands above the graph is too tall for that, the page of a failed run opens further down. */
function scrollToCause() {
  const cause = document.querySelector("#task .log") ?? document.querySelector("#task .reason");
  const opensOnFailure = document.querySelector("#run-state .failed") && !location.search && scrollY === 0;
  if (opensOnFailure && cause && matchMedia("(width >= 760px)").matches && overhang(cause) > MARGIN_PX) {
    cause.scrollIntoView({ block: "end" });
  }
}

export function arrangePanes() {
  fitToWindow();
  for (const pane of document.querySelectorAll(".log, .canvas, .pane, [data-scroll], .side nav")) {
    if (!(pane instanceof HTMLElement)) continue;
    const { scroll } = pane.dataset;
    if (scroll === "follow" && !isBeingRead(pane)) pane.scrollTop = pane.scrollHeight;
    if (arranged.has(pane)) continue;
    arranged.add(pane);
    if (scroll === "bottom") pane.scrollTop = pane.scrollHeight;
    if (scroll === "right") pane.scrollLeft = pane.scrollWidth;
    if (pane.matches(".canvas")) zoom(pane, (_, fitting) => Math.max(fitting, LEAST_READABLE_ZOOM), 0, 0);
    centre(pane, pane.querySelector("[aria-current]"));
  }
}

/** @param {Event} event */
function canvasOf({ target }) {
  const canvas = target instanceof Element ? target.closest(".canvas") : null;
  return canvas instanceof HTMLElement ? canvas : null;
}

/** @param {PointerEvent} press */
function drag(press) {
  const canvas = canvasOf(press);
  if (!canvas || press.pointerType !== "mouse" || press.button !== 0) return;
  const [left, top, dragging] = [canvas.scrollLeft, canvas.scrollTop, new AbortController()];
  const { signal } = dragging;
  /** @param {PointerEvent} move */
  const pan = (move) => {
    const [x, y] = [move.clientX - press.clientX, move.clientY - press.clientY];
    if (Math.hypot(x, y) < DRAG_PX) return;
    // The click that ends a drag then goes to the canvas, and chooses no task.
    canvas.setPointerCapture(press.pointerId);
    canvas.scrollTo(left - x, top - y);
  };
  canvas.addEventListener("pointermove", pan, { signal });
  canvas.addEventListener("dragstart", (event) => event.preventDefault(), { signal });
  addEventListener("pointerup", () => dragging.abort(), { signal });
}

/** @param {Event} event */
function noteScroll({ target: log }) {
  if (!(log instanceof Element && log.matches(".log"))) return;
  if (log.scrollHeight - log.scrollTop - log.clientHeight > AT_END_PX) held.add(log);
  else if (held.delete(log)) document.dispatchEvent(new Event("finback:read"));
}

/** @param {WheelEvent} event */
function pinch(event) {
  const canvas = canvasOf(event);
  if (!canvas || !event.ctrlKey) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoom(canvas, (present) => present * 0.995 ** event.deltaY, event.clientX - left, event.clientY - top);
}

export function startPanes() {
  arrangePanes();
  scrollToCause();
  addEventListener("resize", arrangePanes);
  document.addEventListener("scroll", noteScroll, true);
  let hadSelection = false;
  document.addEventListener("selectionchange", () => {
    const hasSelection = getSelection()?.isCollapsed === false;
    if (hadSelection && !hasSelection) document.dispatchEvent(new Event("finback:read"));
    hadSelection = hasSelection;
  });
  document.addEventListener("pointerdown", drag);
  document.querySelector("main")?.addEventListener("wheel", pinch, { passive: false });
  document.addEventListener("click", ({ target }) => {
    const step = target instanceof Element ? target.closest("[data-zoom]")?.getAttribute("data-zoom") : null;
    const canvas = document.querySelector(".canvas");
    if (!step || !(canvas instanceof HTMLElement)) return;
    zoom(canvas, (present, fitting) => (step === "fit" ? fitting : present * (step === "in" ? 1.25 : 0.8)));
  });
}
