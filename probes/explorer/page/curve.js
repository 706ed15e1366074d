// The layer curve: the whole split's score at each layer, its baselines, and one sentence's score.

import { overview, predictions } from "data.js";
import { BLUE, byId, FONT, html, MUTED, svg, swatch } from "elements.js";

const HEIGHT = 170;
const MARGIN = { top: 12, right: 14, bottom: 20, left: 30 };
const DASHES = ["6 3", "2 3", "9 3 2 3", "12 4", "1 6"];
const SPLIT_STROKE = { stroke: BLUE, "stroke-width": 2 };
const SENTENCE_STROKE = { stroke: "#009e73", "stroke-width": 1.2 };

/** Draw `curve` with layer `current` marked. A click calls `onPick` with a layer's index. */
export function showCurve(curve, current, sentenceIndex, onPick) {
  const { layers } = overview;
  const width = byId("curve").clientWidth;
  const inner = width - MARGIN.left - MARGIN.right;
  const span = layers.at(-1) - layers[0];
  const x = (index) => MARGIN.left + inner * (span ? (layers[index] - layers[0]) / span : 0.5);
  const y = (score) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - score / 100);
  const points = (scores) =>
    scores.flatMap((score, index) => (score === null ? [] : [`${x(index)},${y(score)}`]));

  const about = { role: "img", "aria-label": `${curve.name} at each layer` };
  const look = { "font-family": FONT, "font-size": 10, fill: MUTED };
  const picture = svg("svg", { width, height: HEIGHT, ...about, ...look });
  picture.append(...drawAxes(x, y, width));
  const loneInterval = { stroke: BLUE, "stroke-width": 40, "stroke-linejoin": "bevel" };
  const band = [...points(curve.low), ...points(curve.high).reverse()].join(" ");
  picture.append(
    svg("path", { d: `M${x(current)} ${y(0)}V${y(100)}`, stroke: "#c3cbd4" }),
    svg("polygon", { points: band, fill: BLUE, opacity: 0.18, ...(span ? {} : loneInterval) }),
  );

  const legend = [];
  const lines = linesOf(curve, sentenceIndex);
  for (const { name, scores, stroke, level } of lines.toReversed()) {
    const ends = [MARGIN.left, width - MARGIN.right].map((end) => `${end},${y(scores[0])}`);
    const path = (level ? ends : points(scores)).join(" ");
    picture.append(svg("polyline", { points: path, fill: "none", ...stroke }));
    const score = scores[current];
    if (!level && score !== null) {
      picture.append(svg("circle", { cx: x(current), cy: y(score), r: 4, fill: stroke.stroke }));
    }
    const value = score === null ? "" : ` ${score.toFixed(1)}`;
    legend.unshift(html("li", {}, swatch(stroke), html("bdi", {}, name), html("b", {}, value)));
  }

  picture.addEventListener("click", (event) => {
    const clicked = event.clientX - picture.getBoundingClientRect().left;
    const gaps = layers.map((_, index) => Math.abs(x(index) - clicked));
    onPick(gaps.indexOf(Math.min(...gaps)));
  });
  byId("curve").replaceChildren(picture);
  byId("curve-legend").replaceChildren(...legend);
}

function linesOf(curve, sentenceIndex) {
  const lines = [{ name: overview.curveName, scores: curve.scores, stroke: SPLIT_STROKE }];
  const counts = predictions.map((layer) => layer[sentenceIndex].score);
  if (curve.metric === overview.metric && counts.every((count) => count?.[1])) {
    const scores = counts.map(([right, total]) => (100 * right) / total);
    lines.push({ name: "this sentence", scores, stroke: SENTENCE_STROKE });
  }
  curve.baselines.forEach((baseline, index) => {
    const dashes = DASHES[index % DASHES.length];
    lines.push({ ...baseline, stroke: { stroke: MUTED, "stroke-dasharray": dashes } });
  });
  return lines;
}

function drawAxes(x, y, width) {
  const parts = [];
  for (const score of [0, 25, 50, 75, 100]) {
    const d = `M${MARGIN.left} ${y(score)}H${width - MARGIN.right}`;
    const place = { x: MARGIN.left - 7, y: y(score) + 3, "text-anchor": "end" };
    parts.push(svg("path", { d, stroke: "#eceff2" }), svg("text", place, score));
  }
  let lastLabel = -Infinity;
  overview.layers.forEach((layer, index) => {
    if (x(index) - lastLabel < 18) return;
    lastLabel = x(index);
    parts.push(svg("text", { x: x(index), y: HEIGHT - 5, "text-anchor": "middle" }, layer));
  });
  return parts;
}
