// What the colours of a tree mean, on the page and in a saved picture.

import { LATER, overview, RIGHT, UNSCORED, WRONG_HEAD, WRONG_LABEL } from "data.js";
import { FONT, MUTED, svg, swatch, textWidth } from "elements.js";
import { STROKES } from "tree.js";

const CAPTION_SIZE = 11;

const wrongPart = overview.directed ? "head" : "edge";
export const VERDICT_NAMES = {
  [RIGHT]: "right",
  [WRONG_HEAD]: `wrong ${overview.phrases ? "span" : wrongPart}`,
  [WRONG_LABEL]: "wrong label",
  [UNSCORED]: "not scored",
};

/** The legend of a view, as [sample, text] pairs that count the predicted arcs or phrases. */
export function legendEntries({ sentence, predicted }) {
  const entries = [];
  for (const [verdict, name] of Object.entries(sentence.gold ? VERDICT_NAMES : {})) {
    const count = predicted.filter((item) => item.verdict === verdict).length;
    if (verdict === UNSCORED) {
      entries.push([swatch(STROKES[verdict]), name]);
    } else if (verdict !== WRONG_LABEL || overview.labelled) {
      entries.push([swatch(STROKES[verdict]), `${name} (${count})`]);
    }
  }
  if (predicted.some((arc) => arc.head === LATER)) {
    const sample = swatch({ stroke: MUTED });
    sample.append(svg("circle", { cx: 17, cy: 5, r: 3.5, fill: "white", stroke: MUTED }));
    entries.push([sample, "head still to come"]);
  }
  return entries;
}

/** The text of an SVG file: a drawn tree with its legend and a caption. */
export function pictureFile(tree, view, caption) {
  const { width: treeWidth, height: treeHeight } = tree.viewBox.baseVal;

  const below = svg("g", { "font-family": FONT, "font-size": CAPTION_SIZE, fill: MUTED });
  let x = 10;
  for (const [sample, text] of legendEntries(view)) {
    sample.setAttribute("x", x);
    sample.setAttribute("y", treeHeight + 4);
    below.append(sample, svg("text", { x: x + 27, y: treeHeight + 13 }, text));
    x += textWidth(text, CAPTION_SIZE) + 42;
  }
  below.append(svg("text", { x: 10, y: treeHeight + 31 }, caption));

  const width = Math.ceil(Math.max(treeWidth, x, textWidth(caption, CAPTION_SIZE) + 20));
  const height = treeHeight + 40;
  const background = svg("rect", { width, height, fill: "white" });
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  return new XMLSerializer().serializeToString(svg("svg", size, background, tree, below));
}
