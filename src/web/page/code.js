// The code view: source beside assembly, for a function or one instance of it. It keeps the two panes in step.

/** @import { Route } from "./routes.js" */
/** @import { View } from "./main.js" */
/** @import { Inspection, Listing, MachineCode } from "./reports.js" */
import { about, fetchCode, fetchReport } from "./api.js";
import { assemblyPane } from "./assembly.js";
import { breadcrumb, codeBar } from "./code_bar.js";
import { costFormat } from "./cost_format.js";
import { divider } from "./divider.js";
import { make, notice, setChildren } from "./dom.js";
import { plural, shortLocation } from "./format.js";
import { openMenu } from "./menu.js";
import { calleeRows, instructionDetails, lineDetails } from "./panels.js";
import { functionOf, lineKey } from "./routes.js";
import { sourcePane } from "./source.js";
import { navigate, saveState, state } from "./state.js";

/** @returns {Promise<View>} */
export async function codeView() {
  const route = (state().at ?? "").split("/");
  const id = functionOf(route.at(-1) ?? "");
  if (!route.every((part) => about.functions[functionOf(part)]))
    throw new Error("This address names a function that the profile does not have.");
  const [inspection, listing] = await Promise.all([
    fetchReport("inspection", ...route),
    fetchCode("listing", id),
  ]);
  if (!listing) {
    const explanation = notice(
      "This function has no samples, so the exported file leaves it out. `callsite view` shows it.",
    );
    return { element: make("section", "card", make("div", "bar", breadcrumb(route)), explanation) };
  }
  const machines = await Promise.all(inspection.symbols.map(({ symbol }) => fetchCode("symbol", symbol)));
  return listingsView(route, inspection, listing, machines);
}

/**
 * @param {number} id the viewed function
 * @param {Inspection} inspection
 * @param {(MachineCode | undefined)[]} machines
 * @param {ReturnType<typeof assemblyPane>} assembly
 * @param {HTMLElement} panel
 */
function assemblyHalf(id, { cold_symbols }, machines, { rows, pane }, panel) {
  const leftOut = machines.filter((machine) => !machine).length;
  const symbols = machines.length - leftOut;
  if (rows.length === 0) {
    const { without_code } = about.modules[about.functions[id].module];
    const explanation =
      leftOut > 0 ? "The exported file leaves out this assembly. `callsite view` shows it." : without_code;
    return make("section", "half empty", notice(explanation));
  }
  const size = make(
    "span",
    "quiet",
    plural(rows.filter((row) => row.instruction).length, "instruction"),
    symbols > 1 && ` in ${symbols} symbols`,
    leftOut > 0 && `, without ${plural(leftOut, "symbol")} that the exported file leaves out`,
    cold_symbols > 0 && `, without the unsampled copies in ${plural(cold_symbols, "other symbol")}`,
  );
  return make("section", "half assembly", make("div", "bar sub", size), pane.element, panel);
}

/**
 * @param {Route} route
 * @param {Inspection} inspection
 * @param {Listing} listing
 * @param {(MachineCode | undefined)[]} machines
 * @returns {View}
 */
function listingsView(route, inspection, listing, machines) {
  const id = functionOf(route.at(-1) ?? "");
  const module = about.modules[about.functions[id].module];
  const files = [...new Set(listing.lines.map((line) => line.at.file))];
  let format = costFormat(inspection);
  let file = files[0] ?? null;

  const bar = codeBar(route, inspection, listing);
  const source = sourcePane(listing, inspection, {
    onhover: (index) => highlight(index === undefined ? undefined : [source.rows()[index]]),
    onselect: () => {
      assembly.pane.list.select(-1);
      const loop = onlyLoop(selectedLines());
      const keys = selectedLines().flatMap((row) => (row.loop ? [] : [row.key]));
      const line = [...new Set([keys[0], keys.at(-1)])].join("-");
      saveState({ line, loop: loop?.key, instruction: "", file: "" });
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
        loop: "",
        file: file === files[0] ? "" : `${file}`,
      });
      showDetails();
      source.pane.revealHighlighted();
    },
  });
  const [linePanel, chainPanel] = ["Selected lines", "Selected instructions"].map((label) =>
    make("div", { class: "panel", role: "region", "aria-label": label, tabindex: 0 }),
  );
  const fileBar = make("div", "bar sub");
  const missing = make("div");
  const selectedLines = () => source.rows().slice(...source.pane.list.selection);
  const selectedInstructions = () => assembly.rows.slice(...assembly.pane.list.selection);
  /** @param {ReturnType<typeof selectedLines>} rows */
  const onlyLoop = (rows) => (rows.length === 1 ? rows[0].loop : undefined);

  /**
   * Highlights in each pane the rows that belong to the rows selected, or pointed at, in the other pane. The row of a
   * loop highlights the loop's instructions.
   * @param {ReturnType<typeof selectedLines>} [lines]
   * @param {typeof assembly.rows} [instructions]
   */
  function highlight(lines = selectedLines(), instructions = selectedInstructions()) {
    const [loop, wanted] = [onlyLoop(lines), new Set(lines.flatMap((row) => (row.loop ? [] : [row.key])))];
    /** @param {typeof assembly.rows[0]} row */
    const isWanted = (row) =>
      loop ? row.loops.includes(loop.key) : assembly.ownersOf(row).some((key) => wanted.has(key));
    assembly.pane.highlight(assembly.rows.flatMap((row, index) => (isWanted(row) ? [index] : [])));
    source.pane.highlight(source.indexesOf(new Set(instructions.flatMap(assembly.ownersOf))));
  }

  function showDetails() {
    const owners = new Set(
      selectedInstructions().length === 1 ? selectedInstructions()[0].owners.slice(0, 1) : [],
    );
    const lines =
      owners.size > 0 ? source.rows().filter((row) => !row.isNote && owners.has(row.key)) : selectedLines();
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
      const sum = inspection.files.find(({ file }) => file === each)?.[format.propagates ? "on" : "off"] ?? 0;
      const onclick = () => navigate({ file: `${each}`, line: "", loop: "", instruction: "" });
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
    const loop = inspection.loops.find(({ key }) => key === now.loop);
    const keys = now.line?.split("-") ?? (now.instruction || !hottest ? [] : [lineKey(hottest.at)]);
    const selected = loop ?? listing.lines.find((line) => lineKey(line.at) === keys[0]);
    const previousFile = file;
    bar.update(format);
    showFile(selected ? selected.at.file : fileNamed(now.file));
    assembly.show(format);
    const lines = loop
      ? [source.rows().findIndex((row) => row.loop === loop)]
      : source.indexesOf(new Set(keys));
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
      ...(module.is_script ? [] : [divider(), assemblyHalf(id, inspection, machines, assembly, chainPanel)]),
    ),
  );
  update();
  return { element, update, focus: source.pane.list.element };
}
