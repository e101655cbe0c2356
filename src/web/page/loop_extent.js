// Which lines a loop spans, by the indentation under its statement.

/** @param {string | null | undefined} text */
const indent = (text) =>
  text?.trim() && !text.startsWith("#") ? text.length - text.trimStart().length : undefined;

/**
 * The first line and the last. Without source, a loop has only its own line.
 * @param {(string | null)[]} texts
 * @param {number} statement
 */
export function extent(texts, statement) {
  const level = indent(texts[statement]);
  if (level === undefined) return [statement, statement];
  if (/^\s*\}\s*while\b/.test(texts[statement] ?? "")) {
    const start = texts.findLastIndex(
      (text, index) => index < statement && (indent(text) ?? Infinity) <= level,
    );
    return [Math.max(start, 0), statement];
  }
  let last = statement;
  for (let index = statement + 1; index < texts.length && texts[index] !== null; index++) {
    const depth = indent(texts[index]);
    const text = texts[index]?.trim() ?? "";
    const isLabel = /^\w+:$/.test(text);
    if (depth === undefined || isLabel) continue;
    if (depth > level || (depth === level && /^(\{$|\).*\{$)/.test(text))) {
      last = index;
    } else {
      return [statement, depth === level && last > statement && /^[})]/.test(text) ? index : last];
    }
  }
  return [statement, last];
}
