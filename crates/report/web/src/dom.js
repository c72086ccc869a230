// Builds elements. Text only ever enters the page as text nodes, so no name or message can become markup.

/** @import { Child, Span } from "./types" */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Child} children Absent ones are left out.
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {Span} span */
export function spanOf([text, tone]) {
  return el("span", tone, text);
}
