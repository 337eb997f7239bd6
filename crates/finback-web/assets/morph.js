// Turns what is on the page into a new drawing of it, touching only what differs, so that focus, selection and
// scroll positions stay.

/**
 * @param {Node} a
 * @param {Node} b
 */
function areAlike(a, b) {
  return a.nodeName === b.nodeName && idOf(a) === idOf(b);
}

/** @param {Node} node */
function idOf(node) {
  return (node instanceof Element && node.getAttribute("id")) || "";
}

/**
 * @param {Element} present
 * @param {ParentNode} wanted
 * @param {(element: Element) => boolean} isInUse whether the viewer is busy with an element, which then stays as it is
 */
export function morph(present, wanted, isInUse) {
  const byId = new Map([...present.children].filter(idOf).map((child) => [idOf(child), child]));
  const wantedIds = new Set([...wanted.children].map(idOf));
  let next = present.firstChild;
  for (const node of [...wanted.childNodes]) {
    // Moving an element would lose its state, so those in its way go first.
    const kept = byId.get(idOf(node));
    while (next && next !== kept && (idOf(next) ? !wantedIds.has(idOf(next)) : kept)) next = remove(next);
    const match = kept ?? next;
    if (match && areAlike(match, node)) {
      if (match === next) next = next.nextSibling;
      else present.insertBefore(match, next);
      update(match, node, isInUse);
    } else {
      present.insertBefore(node, next);
    }
  }
  while (next) next = remove(next);
}

/** @param {ChildNode} node */
function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * @param {Node} present
 * @param {Node} wanted
 * @param {(element: Element) => boolean} isInUse
 */
function update(present, wanted, isInUse) {
  if (present.isEqualNode(wanted)) return;
  if (!(present instanceof Element && wanted instanceof Element)) {
    present.nodeValue = wanted.nodeValue;
  } else if (!isInUse(present)) {
    for (const name of present.getAttributeNames()) {
      // Only this script sets styles.
      if (name !== "style" && !wanted.hasAttribute(name)) present.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    }
    morph(present, wanted, isInUse);
  }
}
