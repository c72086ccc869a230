// The page's colours and font, for what is drawn on a canvas.
//
// A series colour always stands for one curve: a run, a model or an arm. Whatever else needs telling apart takes a tint of
// its curve's colour, grey, or one of the muted colours of parts.

/** @import { Stage } from "./types" */

/** @param {string} name A custom property of the style sheet, without its dashes. */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {number} index */
export function partColour(index) {
  return colour(`part-${index % 7}`);
}

/**
 * @param {string} solid Six hex digits.
 * @param {number} opacity From 0 to 1.
 */
export function tint(solid, opacity) {
  return (
    solid +
    Math.round(opacity * 255)
      .toString(16)
      .padStart(2, "0")
  );
}

/** @param {number} size */
export function font(size) {
  return `${size}px ${getComputedStyle(document.body).fontFamily}`;
}

/**
 * One colour for each curve, which it keeps whatever is filtered out.
 * @param {Stage[]} stages
 * @returns {(stage: Stage) => string}
 */
export function curveColours(stages) {
  const curves = [...new Set([...stages].sort((a, b) => a.run - b.run).map((stage) => stage.curve))];
  return (stage) => colour(`series-${curves.indexOf(stage.curve) % 8}`);
}
