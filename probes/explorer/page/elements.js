// Making elements. Strings always become text nodes, so a corpus's words are never read as markup.

export const FONT = "Helvetica, Arial, sans-serif";
export const INK = "#1c2430";
export const MUTED = "#556070";
export const BLUE = "#0072b2";

const measuring = document.createElement("canvas").getContext("2d");

export function byId(id) {
  return document.getElementById(id);
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function textWidth(text, size) {
  measuring.font = `${size}px ${FONT}`;
  return measuring.measureText(text).width;
}

/** A short line in a given style, for a legend. */
export function swatch(stroke) {
  const line = svg("path", { d: "M0 5H22", "stroke-width": 2, ...stroke });
  return svg("svg", { width: 22, height: 10, "aria-hidden": true }, line);
}
