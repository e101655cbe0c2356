// Finds the lines that a loop spans, from the indentation below its statement.

/**
 * Returns a line's indentation, or undefined for a blank line, a comment or a preprocessor directive.
 * @param {string | null | undefined} text
 */
const indent = (text) =>
  text?.trim() && !/^\s*(#|\/\/|\/\*|\*\/|\*(\s[^=]*)?$)/.test(text)
    ? text.length - text.trimStart().length
    : undefined;

/**
 * Returns the indexes of the loop's first and last lines. Without source, a loop spans only its own line.
 * @param {(string | null)[]} texts
 * @param {number} statement the index of the line that has the `for` or `while`
 */
export function loopExtent(texts, statement) {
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
