// Holds the one connection through which all of a browser's pages stay current. `console/hub.rs` is its other end.
// It runs as a shared worker. In a browser without those, each page runs its own.

const RETRY_AFTER_MS = 2000;
/** The master sends something every 2 s. */
const SILENT_AFTER_MS = 5000;
/** A change of tab is two messages, which should cost one new connection. */
const GATHER_MS = 10;
const MAX_PAGES = 100;
/** A page that has crashed or is frozen says no goodbye. One that wakes again asks anew. */
const FORGET_AFTER_MS = 5 * 60_000;

/**
 * @typedef {{postMessage: (message: object) => void, onmessage: ((event: MessageEvent) => void) | null}} Port
 * @typedef {{address: string | null, is_hidden: boolean, serial: number}} Wish
 */

/**
 * The open pages, with the one that asked last at the end.
 * @type {Map<Port, Wish & {heardAt: number}>}
 */
const pages = new Map();
/** @type {AbortController | undefined} */
let connection;
/** @type {number | undefined} */
let timer;

/** @param {object} message */
function tellAll(message) {
  for (const port of pages.keys()) port.postMessage(message);
}

/** @param {number} delay */
function reconnect(delay) {
  connection?.abort();
  clearTimeout(timer);
  if (pages.size > 0) timer = setTimeout(connect, delay);
}

function expectMore() {
  clearTimeout(timer);
  timer = setTimeout(() => {
    tellAll({ trouble: "offline" });
    reconnect(0);
  }, SILENT_AFTER_MS);
}

async function connect() {
  connection = new AbortController();
  const { signal } = connection;
  const watching = [...pages].filter(([, wish]) => wish.address).reverse().slice(0, MAX_PAGES);
  const body = JSON.stringify(watching.map(([, { address, is_hidden }], id) => ({ id, address, is_hidden })));
  let trouble = "offline";
  expectMore();
  try {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(new URL("../../live", import.meta.url), { method: "POST", headers, body, signal, redirect: "manual" });
    if (reply.type === "opaqueredirect") trouble = "signed-out";
    if (reply.ok && reply.body) {
      // A stream also ends when the viewer's role changes. Only a new one that fails is trouble.
      trouble = "";
      await read(reply.body, (event) => {
        if (event.id === undefined) return tellAll(event);
        const [port, { serial }] = watching[event.id];
        port.postMessage({ ...event, serial });
      });
    }
  } catch {
    // The master is away, or this connection was replaced.
  }
  if (signal.aborted) return;
  if (trouble) tellAll({ trouble });
  forgetSilentPages();
  reconnect(trouble ? RETRY_AFTER_MS : RETRY_AFTER_MS / 10);
}

/**
 * @param {ReadableStream} body
 * @param {(event: {id?: number}) => void} take
 */
async function read(body, take) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    expectMore();
    const [first, ...later] = piece.value.split("\n");
    line += first;
    for (const next of later) {
      if (line) take(JSON.parse(line.slice("data: ".length)));
      line = next;
    }
    if (forgetSilentPages()) return reconnect(0);
  }
}

function forgetSilentPages() {
  const before = pages.size;
  for (const [port, { heardAt }] of pages) {
    if (performance.now() - heardAt > FORGET_AFTER_MS) pages.delete(port);
  }
  return pages.size < before;
}

/** @param {Port} port */
function attach(port) {
  port.onmessage = (/** @type {MessageEvent<Wish | null>} */ { data: wish }) => {
    const before = pages.get(port);
    if (wish && before?.serial === wish.serial) {
      pages.set(port, { ...wish, heardAt: performance.now() });
      return;
    }
    pages.delete(port);
    if (wish) pages.set(port, { ...wish, heardAt: performance.now() });
    reconnect(GATHER_MS);
  };
}

if ("onconnect" in self) self.onconnect = (/** @type {MessageEvent} */ event) => attach(event.ports[0]);
else attach(self);
