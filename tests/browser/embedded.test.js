// Checks that an exported file, which adds up its own samples, gives the same responses as the server.
import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { answerer } from "../../src/web/page/embedded/answers.js";
import { routeStep } from "../../src/web/page/routes.js";
import { newLab } from "./support.js";

const MAX_ROUTES = 40;

const lab = newLab();
const byText = (rows) => rows.map((row) => JSON.stringify(row, (_, value) => sortedFields(value))).sort();
const sortedFields = (value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value;

/**
 * Keeps the fields of a loop that are costs. The file takes a loop's depth, and the names of the calls that have no cost,
 * from the whole profile. Copies with the same cost and width are in no order.
 */
const loopCosts = ({ key, id, at, self, total, vector_bits, copies, calls, reasons }) => ({
  ...{ key, id, at, self, total, vector_bits, reasons },
  copies: byText(copies),
  calls: calls.filter((call) => call.total > 0),
});

/** For each kind of report, this removes what may differ. */
const COMPARABLE = {
  summary: ({ event, selected }) => ({ event, selected }),
  loops: ({ loops }) => byText(loops.map(loopCosts)),
  remarks: ({ remarks, calls_not_inlined, loops_not_vectorised, advice }) => ({
    // A line of a generic function is in several functions, and any of them will do for the link.
    remarks: byText(remarks.map((row) => ({ ...row, id: 0 }))),
    calls: byText(calls_not_inlined),
    loops: byText(loops_not_vectorised.map(loopCosts)),
    advice,
  }),
  lines: (report) => ({
    ...report,
    lines: byText(report.lines),
    costs: report.lines.map((line) => line.cost),
  }),
  inspection: (report) => ({ ...report, loops: byText(report.loops), cold_symbols: 0 }),
};
const PATHS = [
  ...["summary", "lines", "functions", "modules", "processes", "threads", "loops", "remarks"],
  ...["down/all/folded", "down/own/folded", "up/all/unfolded", "up/own/unfolded"].map(
    (path) => `flame/${path}`,
  ),
];

/** Compares every report under each kind of filter, and follows the calls of the costliest functions. */
async function assertSameAsServer(t, ...flags) {
  const url = await lab.server(t, ...flags);
  lab.file(t, ...flags);
  const stored = lab.exported();
  const answer = await answerer(async (path) => stored[path]);
  const compare = async (path, filters) => {
    const served = await (await fetch(`${url}api/${path}?${new URLSearchParams(filters)}`)).json();
    const comparable = COMPARABLE[path.split("/")[0]] ?? ((report) => report);
    assert.deepEqual(
      comparable(await answer(path, filters)),
      comparable(served),
      `${path} ${JSON.stringify(filters)}`,
    );
    return served;
  };

  const { nanoseconds, threads } = await compare("activity", {});
  const { tid, pid, process } = stored.about.threads.find((thread) => thread.tid === threads.at(-1).tid);
  const hasRange = nanoseconds > 0 && !stored.samples.events.some((event) => event.is_live);
  const allFilters = [
    ...stored.about.events.map((event) => ({ event })),
    ...(tid > 0 ? [{ threads: `${tid}` }, { process: `${pid}` }, { process: `${pid}:${process}` }] : []),
    ...(hasRange ? [{ from: `${nanoseconds / 4e9}`, to: `${nanoseconds / 2e9}` }] : []),
  ];
  let inspected = 0;
  for (const filters of allFilters) {
    for (const path of PATHS) await compare(path, filters);
    const functions = (await compare("functions", filters)).sort((a, b) => b.total - a.total);
    const routes = functions.slice(0, MAX_ROUTES / 2).map(({ id }) => `inspection/${id}`);
    for (let next = 0; next < Math.min(routes.length, MAX_ROUTES); next++, inspected++) {
      const { lines } = await compare(routes[next], filters);
      const steps = lines
        .flatMap(({ at, callees }) => callees.map((each) => ({ ...each, at })))
        .sort((a, b) => b.total - a.total);
      // The longest routes come last, so the newest are followed first.
      const longer = steps
        .slice(0, 2)
        .map((each) => `${routes[next]}/${routeStep(each.at, each.function, each.column)}`);
      routes.splice(next + 1 + (next % 3), 0, ...longer);
    }
    for (const { id } of functions) assert.ok(stored[`listing/${id}`]);
  }
  assert.ok(inspected > 3);
}

test("C++ with remarks, recursion, two events and two processes", async (t) => {
  lab.sh(`sed -i 's/c, 30000/c, 3000/; s/fib(38/fib(33/; s/(500000)/(100000)/; s/ 5000)/ 500)/; s/ 60000/ 6000/; s/ 200000/ 20000/' page.cpp
    g++ -O3 -g -fopt-info-all=remarks.txt page.cpp page_extern.cpp -o page; gcc -O2 -g two_parts.c -o parts
    $CALLSITE record -e cpu-clock -e page-faults --remarks remarks.txt -- sh -c './page; exec ./parts 30'`);
  await assertSameAsServer(t);
  await assertSameAsServer(t, "--focus", "pipeline", "--ignore", "wrapper");
});

test("the wall clock, with its waits and threads", async (t) => {
  lab.sh("gcc -O2 -g waits.c -o waits -pthread; $CALLSITE record --wall ./waits");
  await assertSameAsServer(t);
});

test("the heap", async (t) => {
  lab.sh("gcc -O2 -g known_heap.c -o known; $CALLSITE record --heap ./known");
  await assertSameAsServer(t);
});

test("tail calls and branch records, with and without debug information", async (t) => {
  lab.sh(`gcc -O2 -g tail_calls.c tail_call_library.c -o tail; gcc -O1 slow_arm.c -o arm
    $CALLSITE record --branches --branch-overhead 100 -- sh -c './tail 20; ./arm 8'`);
  await assertSameAsServer(t);
});

test("folded stacks with the kernel, recursion and missing callers", async (t) => {
  writeFileSync(
    `${lab.folder}/stacks`,
    `main (a.c:4);read;do_syscall_64_[k];__x64_sys_read_[k];vfs_read_[k] 60
main (a.c:5);walk (a.c:9);next_[i];walk (a.c:9);next_[i];walk (a.c:8) 30
[truncated: deeper than the copy of the stack];walk (a.c:9);memcpy 7
idle_[k];halt_[k] 5
`,
  );
  await assertSameAsServer(t, "-i", "stacks");
});

test("the size of the file is linear in the depth of the stacks", () => {
  const [empty, shallow, deep] = [0, 200, 2000].map((depth) => {
    const frames = Array.from({ length: depth }, (_, level) => `;f${level} (a.c:${level + 1})`);
    const stacks = [1, 2, 3, 4].map(
      (part) => `main${frames.slice(0, (depth * part) / 4).join("")} ${part}\n`,
    );
    writeFileSync(`${lab.folder}/stacks`, stacks.join(""));
    lab.file(undefined, "-i", "stacks");
    return statSync(`${lab.folder}/page.html`).size;
  });
  assert.ok(deep - empty < 13 * (shallow - empty));
});
