// Numbers as text, and text into the page. Nothing is ever parsed as HTML.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FINE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const PERCENT = new Intl.NumberFormat("en", { style: "percent" });
export const UNKNOWN = "–";

/** @param {number | null} value */
export function number(value) {
  if (value === null) return UNKNOWN;
  return (value < 100 ? FINE : WHOLE).format(value);
}

/** @param {number | null} share */
export function percent(share) {
  return share === null ? UNKNOWN : PERCENT.format(share);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} id */
export function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Leaves unchanged text alone, so that a selection survives and a screen reader says it once.
 * @param {Element} node
 * @param {string} text
 */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Fills an element, or hides it when there is nothing to say.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  write(element(id), text);
  element(id).hidden = text === "";
}
