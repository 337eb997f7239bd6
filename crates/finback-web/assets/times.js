// Times in the viewer's zone.

/** How far the master's clock is ahead of this one. Less than a page's journey cannot be told. */
const offset = Number(document.documentElement.dataset.now) - Date.now();
const skew = Math.abs(offset) > 5000 ? offset : 0;

/** @type {Intl.DateTimeFormatOptions} */
const FIELDS = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" };
const thisYear = new Intl.DateTimeFormat(undefined, { ...FIELDS, weekday: "short" });
const otherYear = new Intl.DateTimeFormat(undefined, { ...FIELDS, year: "numeric" });
const complete = new Intl.DateTimeFormat(undefined, { ...FIELDS, year: "numeric", timeZoneName: "short" });

/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

/**
 * Such as `2h5m`.
 * @param {number} seconds
 * @param {number} units how many to give
 */
function duration(seconds, units) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  let rest = seconds;
  const parts = UNITS.slice(first, first + units).map(([name, size]) => {
    const amount = Math.floor(rest / size);
    rest %= size;
    return amount > 0 ? amount + name : "";
  });
  return parts.join("") || "0s";
}

/** @param {HTMLTimeElement} element */
function wording(element) {
  const time = new Date(element.dateTime);
  const age = (Date.now() + skew - time.getTime()) / 1000;
  switch (element.dataset.show) {
    case "elapsed":
      return duration(Math.max(age, 0), 2);
    case "relative":
      return Math.abs(age) < 1 ? "now" : age > 0 ? `${duration(age, 1)} ago` : `in ${duration(-age, age < -3600 ? 2 : 1)}`;
    default:
      return (time.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(time);
  }
}

/** @param {ParentNode} root */
export function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    element.textContent = wording(element);
    element.title = complete.format(new Date(element.dateTime));
  }
  // The time of a log's line is drawn by the style sheet, so that it is not copied with the line.
  for (const line of /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll("[data-written]"))) {
    const time = new Date(line.dataset.written ?? "");
    line.dataset.clock = time.toTimeString().slice(0, 8);
  }
  for (const element of root.querySelectorAll("a")) {
    if (element.dataset.at) {
      element.title = `${complete.format(new Date(element.dataset.at))}: ${element.dataset.tip}`;
      element.ariaLabel = element.title;
    }
  }
}

export function startTimes() {
  localise(document);
  setInterval(() => {
    // A clock that ticks would say that the page is current.
    const standsStill = document.hidden || document.documentElement.hasAttribute("data-stale");
    for (const element of standsStill ? [] : document.querySelectorAll("time")) {
      const text = wording(element);
      if (element.textContent !== text) element.textContent = text;
    }
  }, 1000);
}
