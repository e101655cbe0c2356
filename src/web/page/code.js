// The code view: source beside assembly, for a function or one instance of it. It keeps the two panes in step.

/** @import { Route } from "./api.js" */
/** @import { View } from "./main.js" */
/** @import { Inspection } from "./reports.js" */
import { about, fetchReport, functionOf, inspect, lineKey } from "./api.js";
import { assemblyPane } from "./assembly.js";
import { breadcrumb, codeBar } from "./code_bar.js";
import { codeViewState, link } from "./controls.js";
import { costFormat } from "./cost_format.js";
import { divider } from "./divider.js";
import { make, notice, setChildren } from "./dom.js";
import { plural, shortLocation } from "./format.js";
import { openMenu } from "./menu.js";
import { calleeRows, instructionDetails, lineDetails } from "./panels.js";
import { sourcePane } from "./source.js";
import { navigate, saveState, state } from "./state.js";

/** @returns {Promise<View>} */
export async function codeView() {
  const route = (state().at ?? "").split("/");
  const id = functionOf(route.at(-1) ?? "");
  if (!route.every((part) => about.functions[functionOf(part)]))
    throw new Error("This address names a function that the profile does not have.");
  const inspection = await inspect(route);
  return inspection ? listingsView(route, id, inspection) : notExportedView(route, id);
}

/**
 * Builds the view for code that an exported file does not hold.
 * @param {Route} route
 * @param {number} id the function at the end of the route
 * @returns {Promise<View>}
 */
async function notExportedView(route, id) {
  const all =
    route.length > 1 &&
    (await inspect([`${id}`])) &&
    link({ ...codeViewState([`${id}`]), line: state().line }, { class: "button" }, "Show all its instances");
  const explanation = notice("This is too cheap to be in the file. ", about.left_out, " ", all);
  return { element: make("section", "card", make("div", "bar", breadcrumb(route)), explanation) };
}

/**
 * @param {Inspection} inspection
 * @param {ReturnType<typeof assemblyPane>} assembly
 * @param {HTMLElement} panel
 */
function assemblyHalf({ symbols, cold_symbols }, { rows, pane }, panel) {
  if (rows.length === 0) {
    const explanation =
      "The profile has no machine code for this function. It comes from the binary, with `callsite record` or from a perf.data file.";
    return make("section", "half empty", notice(explanation));
  }
  const size = make(
    "span",
    "quiet",
    plural(rows.filter((row) => row.instruction).length, "instruction"),
    symbols.length > 1 && ` in ${symbols.length} symbols`,
    cold_symbols > 0 && `, without the unsampled copies in ${plural(cold_symbols, "other symbol")}`,
  );
  return make("section", "half assembly", make("div", "bar sub", size), pane.element, panel);
}

/**
 * @param {Route} route
 * @param {number} id the function at the end of the route
 * @param {Inspection} inspection
 * @returns {Promise<View>}
 */
async function listingsView(route, id, inspection) {
  const [listing, ...machines] = await Promise.all([
    fetchReport("listing", id),
    ...inspection.symbols.map(({ symbol }) => fetchReport("symbol", symbol)),
  ]);
  const files = [...new Set(listing.lines.map((line) => line.at.file))];
  let format = costFormat(inspection);
  let file = files[0] ?? null;

  const bar = codeBar(route, inspection);
  const source = sourcePane(listing, inspection, {
    onhover: (index) => highlight(index === undefined ? undefined : [source.rows()[index].key]),
    onselect: () => {
      assembly.pane.list.select(-1);
      const first = selectedLines()[0];
      const last = selectedLines().at(-1);
      saveState({
        line: first === last ? first.key : `${first.key}-${last?.key}`,
        instruction: "",
        file: "",
      });
      showDetails();
      assembly.pane.revealHighlighted();
    },
    onopen: (index) => {
      const items = calleeRows(source.rows()[index], route, format);
      const button = source.pane.list.row(index)?.querySelector(".opener");
      if (button && items.length > 0) openMenu(button, "Step into", items);
    },
  });
  const assembly = assemblyPane(inspection, machines, {
    onhover: (index) => {
      // When the pointer leaves the list, the last inline chain stays, so that its links can be reached.
      const rows = index === undefined ? selectedInstructions() : [assembly.rows[index]];
      if (rows.length > 0 && (index === undefined || selectedInstructions().length < 2))
        setChildren(chainPanel, ...instructionDetails(rows, route, format));
      highlight(undefined, rows);
    },
    onselect: () => {
      const first = selectedInstructions()[0];
      const last = selectedInstructions().at(-1);
      const owner = first.chain().find((step) => step.isOwner);
      if (owner && first === last && owner.at.file !== file && files.includes(owner.at.file))
        showFile(owner.at.file);
      source.pane.list.select(-1);
      saveState({
        instruction: first === last ? first.key : `${first.key}-${last?.key}`,
        line: "",
        file: file === files[0] ? "" : `${file}`,
      });
      showDetails();
      source.pane.revealHighlighted();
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
   * Highlights in each pane the rows that belong to the rows selected, or pointed at, in the other pane.
   * @param {string[]} [lines]
   * @param {typeof assembly.rows} [instructions]
   */
  function highlight(lines = selectedLines().map((row) => row.key), instructions = selectedInstructions()) {
    const wanted = new Set(lines);
    assembly.pane.highlight(
      assembly.rows.flatMap((row, index) =>
        assembly.ownersOf(row).some((key) => wanted.has(key)) ? [index] : [],
      ),
    );
    source.pane.highlight(source.indexesOf(new Set(instructions.flatMap(assembly.ownersOf))));
  }

  function showDetails() {
    const owners = new Set(
      selectedInstructions().length === 1 ? selectedInstructions()[0].owners.slice(0, 1) : [],
    );
    const lines = owners.size > 0 ? source.rows().filter((row) => owners.has(row.key)) : selectedLines();
    setChildren(linePanel, ...lineDetails(lines, route, format));
    setChildren(chainPanel, ...instructionDetails(selectedInstructions(), route, format));
    highlight();
  }

  /** @param {number | null} wanted */
  function showFile(wanted) {
    file = wanted;
    source.show(file, format);
    /** @param {number | null} each */
    const tab = (each) => {
      const [, sum] = inspection.files.find(([file]) => file === each) ?? [each, 0];
      const onclick = () => navigate({ file: `${each}`, line: "", instruction: "" });
      return make(
        "button",
        { "aria-pressed": String(each === file), title: about.files[each ?? -1]?.path, onclick },
        shortLocation({ file: each, line: null }) || "no file",
        make("span", "quiet", ` ${format.text(sum)}`),
      );
    };
    setChildren(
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
    setChildren(missing, reason && notice(reason));
  }

  /**
   * Returns the file that the URL names, or else the function's first file.
   * @param {string | undefined} name
   */
  function fileNamed(name) {
    if (name === "null") return null;
    return files.find((each) => `${each}` === name) ?? files[0] ?? null;
  }

  function update() {
    const now = state();
    format = costFormat(inspection);
    element.style.setProperty("--figure", `${format.characters + 1}ch`);
    const inFile = inspection.lines.filter((line) => !now.file || `${line.at.file}` === now.file);
    const hottest = inFile.reduce(
      (best, line) => (line.costs[0].on.total > best.costs[0].on.total ? line : best),
      inFile[0],
    );
    const keys = now.line?.split("-") ?? (now.instruction || !hottest ? [] : [lineKey(hottest.at)]);
    const selectedLine = listing.lines.find((line) => lineKey(line.at) === keys[0]);
    const previousFile = file;
    bar.update(format);
    showFile(selectedLine ? selectedLine.at.file : fileNamed(now.file));
    assembly.show(format);
    const lines = source.indexesOf(new Set(keys));
    const instructions = (now.instruction?.split("-") ?? []).flatMap(
      (key) => assembly.indexes.get(key) ?? [],
    );
    const hasMoved =
      previousFile !== file || lines[0] !== source.pane.list.selection[0] || source.pane.list.cursor < 0;
    source.pane.list.select(lines[0] ?? -1, lines.at(-1));
    assembly.pane.list.select(instructions[0] ?? -1, instructions.at(-1));
    showDetails();
    if (!hasMoved) return;
    source.pane.list.reveal(lines[0] ?? source.pane.byHeat(source.rows().keys())[0] ?? 0, true);
    if (instructions.length > 0) assembly.pane.list.reveal(instructions[0], true);
    (instructions.length > 0 ? source : assembly).pane.revealHighlighted();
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
  return { element, update, focus: source.pane.list.element };
}
