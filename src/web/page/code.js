// Source beside assembly, for a function or for one instance of it. This ties the two listings together.

/** @import { Route } from "./data.js" */
/** @import { View } from "./main.js" */
/** @import { Inspection } from "./reports.js" */
import { assemblyPane } from "./assembly.js";
import { breadcrumb, codeBar } from "./code_bar.js";
import { inCode, link } from "./controls.js";
import { about, ask, functionOf, inspect, lineKey } from "./data.js";
import { divider } from "./divider.js";
import { fill, make, notice } from "./dom.js";
import { figures as figuresOf } from "./figures.js";
import { count, place } from "./format.js";
import { openMenu } from "./menu.js";
import { aboutInstructions, aboutLines, calleeRows } from "./panels.js";
import { sourcePane } from "./source.js";
import { go, note, state } from "./state.js";

/** @returns {Promise<View>} */
export async function codeView() {
  const route = (state().at ?? "").split("/");
  const id = functionOf(route.at(-1) ?? "");
  if (!route.every((part) => about.functions[functionOf(part)]))
    throw new Error("This address names a function that the profile does not have.");
  const inspection = await inspect(route);
  return inspection ? listings(route, id, inspection) : leftOut(route, id);
}

/**
 * For what an exported file does not hold.
 * @param {Route} route
 * @param {number} id of its function
 * @returns {Promise<View>}
 */
async function leftOut(route, id) {
  const all =
    route.length > 1 &&
    (await inspect([`${id}`])) &&
    link({ ...inCode([`${id}`]), line: state().line }, { class: "button" }, "Show all its instances");
  const why = notice("This is too cheap to be in the file. ", about.left_out, " ", all);
  return { element: make("section", "card", make("div", "bar", breadcrumb(route)), why) };
}

/**
 * @param {Inspection} inspection
 * @param {ReturnType<typeof assemblyPane>} assembly
 * @param {HTMLElement} panel
 */
function assemblyHalf({ symbols, cold_symbols }, { rows, pane }, panel) {
  if (rows.length === 0) {
    const why =
      "The profile has no machine code for this function. It comes from the binary, with `callsite record` or from a perf.data file.";
    return make("section", "half empty", notice(why));
  }
  const size = make(
    "span",
    "quiet",
    count(rows.filter((row) => row.instruction).length, "instruction"),
    symbols.length > 1 && ` in ${symbols.length} symbols`,
    cold_symbols > 0 && `, without the unsampled copies in ${count(cold_symbols, "other symbol")}`,
  );
  return make("section", "half assembly", make("div", "bar sub", size), pane.element, panel);
}

/**
 * @param {Route} route
 * @param {number} id of its function
 * @param {Inspection} inspection
 * @returns {Promise<View>}
 */
async function listings(route, id, inspection) {
  const [listing, ...machines] = await Promise.all([
    ask("listing", id),
    ...inspection.symbols.map(({ symbol }) => ask("symbol", symbol)),
  ]);
  const files = [...new Set(listing.lines.map((line) => line.at.file))];
  let figures = figuresOf(inspection);
  let file = files[0] ?? null;

  const bar = codeBar(route, inspection);
  const source = sourcePane(listing, inspection, {
    onhover: (index) => light(index === undefined ? undefined : [source.rows()[index].key]),
    onselect: () => {
      assembly.pane.list.select(-1);
      const first = selectedLines()[0];
      const last = selectedLines().at(-1);
      note({ line: first === last ? first.key : `${first.key}-${last?.key}`, instruction: "", file: "" });
      explain();
      assembly.pane.revealLit();
    },
    onopen: (index) => {
      const items = calleeRows(source.rows()[index], route, figures);
      const button = source.pane.list.row(index)?.querySelector(".opener");
      if (button && items.length > 0) openMenu(button, "Step into", items);
    },
  });
  const assembly = assemblyPane(inspection, machines, {
    onhover: (index) => {
      // The last chain stays, so that the pointer can travel to its links.
      const rows = index === undefined ? selectedInstructions() : [assembly.rows[index]];
      if (rows.length > 0 && (index === undefined || selectedInstructions().length < 2))
        fill(chainPanel, ...aboutInstructions(rows, route, figures));
      light(undefined, rows);
    },
    onselect: () => {
      const first = selectedInstructions()[0];
      const last = selectedInstructions().at(-1);
      const owner = first.chain().find((step) => step.isOwner);
      if (owner && first === last && owner.at.file !== file && files.includes(owner.at.file))
        showFile(owner.at.file);
      source.pane.list.select(-1);
      note({
        instruction: first === last ? first.key : `${first.key}-${last?.key}`,
        line: "",
        file: file === files[0] ? "" : `${file}`,
      });
      explain();
      source.pane.revealLit();
    },
  });
  const [linePanel, chainPanel] = ["Selected lines", "Selected instructions"].map((label) =>
    make("div", { class: "panel", role: "region", "aria-label": label }),
  );
  const fileBar = make("div", "bar sub");
  const missing = make("div");
  const selectedLines = () => source.rows().slice(...source.pane.list.selection);
  const selectedInstructions = () => assembly.rows.slice(...assembly.pane.list.selection);

  /**
   * Each listing lights up what belongs to the other's selection, or to what is pointed at there.
   * @param {string[]} [lines]
   * @param {typeof assembly.rows} [instructions]
   */
  function light(lines = selectedLines().map((row) => row.key), instructions = selectedInstructions()) {
    const wanted = new Set(lines);
    assembly.pane.light(
      assembly.rows.flatMap((row, index) =>
        assembly.ownersOf(row).some((key) => wanted.has(key)) ? [index] : [],
      ),
    );
    source.pane.light(source.indexesOf(new Set(instructions.flatMap(assembly.ownersOf))));
  }

  function explain() {
    const owners = new Set(
      selectedInstructions().length === 1 ? selectedInstructions()[0].owners.slice(0, 1) : [],
    );
    const lines = owners.size > 0 ? source.rows().filter((row) => owners.has(row.key)) : selectedLines();
    fill(linePanel, ...aboutLines(lines, route, figures));
    fill(chainPanel, ...aboutInstructions(selectedInstructions(), route, figures));
    light();
  }

  /** @param {number | null} wanted */
  function showFile(wanted) {
    file = wanted;
    source.show(file, figures);
    /** @param {number | null} each */
    const tab = (each) => {
      const [, sum] = inspection.files.find(([file]) => file === each) ?? [each, 0];
      const onclick = () => go({ file: `${each}`, line: "", instruction: "" });
      return make(
        "button",
        { "aria-pressed": String(each === file), title: about.files[each ?? -1]?.path, onclick },
        place({ file: each, line: null }) || "no file",
        make("span", "quiet", ` ${figures.text(sum)}`),
      );
    };
    fill(
      fileBar,
      ...(files.length > 1
        ? files.map(tab)
        : [make("span", "path", make("bdi", {}, about.files[file ?? -1]?.path ?? "No source file"))]),
    );
    const module = about.modules[about.functions[id].module];
    const reason =
      file === null
        ? `There are no lines for this code. ${module.name} has ${module.found}. ${module.advice ?? ""}`
        : about.files[file].missing && `There is no source for this file: ${about.files[file].missing}.`;
    fill(missing, reason && notice(reason));
  }

  /**
   * The first file, unless the address names another.
   * @param {string | undefined} name
   */
  function fileNamed(name) {
    if (name === "null") return null;
    return files.find((each) => `${each}` === name) ?? files[0] ?? null;
  }

  function update() {
    const now = state();
    figures = figuresOf(inspection);
    element.style.setProperty("--figure", `${figures.characters + 1}ch`);
    const inFile = inspection.lines.filter((line) => !now.file || `${line.at.file}` === now.file);
    const hottest = inFile.reduce(
      (best, line) => (line.costs[0].on.total > best.costs[0].on.total ? line : best),
      inFile[0],
    );
    const keys = now.line?.split("-") ?? (now.instruction || !hottest ? [] : [lineKey(hottest.at)]);
    const ofLine = listing.lines.find((line) => lineKey(line.at) === keys[0]);
    const before = file;
    bar.update(figures);
    showFile(ofLine ? ofLine.at.file : fileNamed(now.file));
    assembly.show(figures);
    const lines = source.indexesOf(new Set(keys));
    const instructions = (now.instruction?.split("-") ?? []).flatMap(
      (key) => assembly.indexes.get(key) ?? [],
    );
    const hasMoved =
      before !== file || lines[0] !== source.pane.list.selection[0] || source.pane.list.cursor < 0;
    source.pane.list.select(lines[0] ?? -1, lines.at(-1));
    assembly.pane.list.select(instructions[0] ?? -1, instructions.at(-1));
    explain();
    if (!hasMoved) return;
    source.pane.list.reveal(lines[0] ?? source.pane.byHeat(source.rows().keys())[0] ?? 0, true);
    if (instructions.length > 0) assembly.pane.list.reveal(instructions[0], true);
    (instructions.length > 0 ? source : assembly).pane.revealLit();
  }

  const empty =
    inspection.whole[0].on.total === 0 && notice("No sample is in this code, with these filters.");
  const element = make(
    "section",
    "card code",
    bar.element,
    empty,
    make(
      "div",
      "halves",
      make("section", "half source", fileBar, missing, source.pane.element, linePanel),
      divider(),
      assemblyHalf(inspection, assembly, chainPanel),
    ),
  );
  update();
  ask("colours", id).then(source.colour, () => {});
  return { element, update, focus: source.pane.list.element };
}
