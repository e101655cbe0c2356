// The head of the Changes view: the verdict of the comparison, and the two profiles that it is about.

/** @import { Changes, ComparedProfile } from "./reports.js" */
import { about } from "./api.js";
import { make, withInlineCode } from "./dom.js";
import { plural } from "./format.js";

/**
 * @param {string} side
 * @param {ComparedProfile} profile
 * @param {number} comparedRuns how many of its runs the comparison uses
 */
function profileRow(side, { file, command, runs }, comparedRuns) {
  const counted = comparedRuns < runs ? `${comparedRuns} of ${plural(runs, "run")}` : plural(runs, "run");
  return [
    make("dt", "quiet", side),
    make("dd", { class: "location", title: file }, make("bdi", {}, file)),
    make("dd", { class: "plain", title: command }, make("code", {}, command)),
    make("dd", "quiet", counted),
  ];
}

/** @param {Changes} report */
export function verdictCard({ verdict, details, overall, has_table }) {
  const comparedRuns = [overall.before_runs, overall.after_runs];
  const profiles = (about.compared ?? []).flatMap((profile, side) =>
    profileRow(["before", "after"][side], profile, comparedRuns[side]),
  );
  return make(
    "section",
    { class: `card verdict ${overall.verdict}`, "aria-label": "Verdict" },
    make(
      "div",
      {},
      make("h2", {}, verdict),
      ...details.map((text) => make("p", {}, ...withInlineCode(text))),
      about.flags && make("p", {}, "Both profiles are filtered by ", make("code", {}, about.flags), "."),
      !has_table && make("p", {}, "No functions are compared. The other views show the later profile."),
    ),
    make("dl", "profiles", ...profiles),
  );
}
