// Printing the results as Markdown tables.

import { run, seconds } from "./runs.js";

/** @param {...(string | number)} cells */
export const row = (...cells) => console.log(`| ${cells.join(" | ")} |`);

/** @param {...string} titles */
export function table(...titles) {
  console.log();
  row(...titles);
  row(...titles.map(() => "---"));
}

/**
 * A table with a column for each program.
 * @param {(command: (seconds: number) => string[]) => Promise<Record<string, string>>} measure
 * @param {Record<string, (times: number) => string[]>} programs
 */
export async function forEachProgram(measure, programs) {
  /** @type {Record<string, string>[]} */
  const columns = [];
  for (const program of Object.values(programs)) {
    await run(program(1));
    const [one, four] = [await seconds(program(1)), await seconds(program(4))];
    const each = Math.max((four - one) / 3, four / 8);
    columns.push(await measure((time) => program(Math.max(Math.round((time - one) / each) + 1, 1))));
  }
  table("", ...Object.keys(programs));
  Object.keys(columns[0]).forEach((name) => row(name, ...columns.map((column) => column[name])));
}
