// Numbers for axes and hover values. The numbers in tables arrive already formatted.

const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) >= 100 ? WHOLE : SHORT).format(value);
}

/** @param {number} value */
export function ms(value) {
  if (value === 0) return "0";
  return Math.abs(value) >= 999.5 ? `${number(value / 1000)} s` : `${number(value)} ms`;
}

/** @param {number} value */
export function seconds(value) {
  return `${Number(value.toFixed(value < 1 ? 3 : 2))} s`;
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return `${number(share * 100)}%`;
}
