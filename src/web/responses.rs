//! The reports in the form that the page receives. Unlike the JSON of the command line, they refer to functions and
//! files by ID, so that the page can link to them. `page/reports.d.ts` is generated from these types.

use callsite_analysis::reports::lines;
use callsite_analysis::reports::loops::SourceLoop;
use callsite_analysis::reports::page::catalogue::Catalogue;
use callsite_analysis::reports::page::links::{Linked, LinkedLoop};
use callsite_analysis::reports::remarks::{Call, Ranked, ScalarLoop};
use callsite_analysis::reports::tree::Tree;
use callsite_analysis::{Amount, Breakdown, EventTotal, Omitted};
use callsite_profile::{FunctionId, Profile, SourceLine};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A flame graph keeps this many of its widest frames. The rest are far narrower than a pixel.
pub const MAX_FRAMES: usize = 100_000;

/// The facts that no filter changes. The page requests them once, when it opens.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ProfileFacts {
    pub title: String,
    pub wall_seconds: f64,
    pub events: Vec<String>,
    /// The filters of the command line, written as flags.
    pub flags: String,
    /// The number of runs whose costs are added up in every view but the comparison.
    pub runs: usize,
    /// The earlier and the later profile, if there is a comparison.
    pub compared: Option<[ComparedProfile; 2]>,
    /// Whether the comparison divides its costs by the work, which the other views do not.
    pub has_work: bool,
    /// In an exported file, the sentences that say what the file lacks, if it lacks anything.
    pub left_out: Option<String>,
    #[serde(flatten)]
    pub catalogue: Catalogue,
}

/// One of the two profiles of a comparison.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ComparedProfile {
    pub file: String,
    pub command: Option<String>,
    /// The number of runs in the profile, including any that the comparison leaves out.
    pub runs: usize,
}

impl From<(String, &Profile)> for ComparedProfile {
    fn from((file, profile): (String, &Profile)) -> Self {
        let metadata = &profile.recording.metadata;
        // The program keeps its folder, which may be all that tells the two builds apart.
        let command = (!metadata.command.is_empty()).then(|| metadata.command.join(" "));
        Self { file, command, runs: metadata.runs.len() }
    }
}

/// What the page's header shows: the event's total, and the part of it that the filters select.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Summary {
    pub event: EventTotal,
    pub selected: Amount,
    pub warnings: Vec<String>,
}

/// The hottest lines of the user's own code, as in `callsite lines`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HotLines {
    pub lines: Vec<HotLine>,
    pub outside_own_code: u64,
    pub assumed_own: Option<String>,
    pub modules: Vec<lines::ModuleCost>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HotLine {
    pub id: FunctionId,
    /// The label of a row that has no source file. Such a row may stand for a whole binary without symbols.
    pub name: Option<String>,
    pub at: SourceLine,
    pub cost: u64,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    pub text: Option<String>,
    pub caller: Option<Box<HotLine>>,
}

impl From<lines::Line> for HotLine {
    fn from(
        lines::Line { link: (id, at), function, cost, breakdown, text, caller, .. }: lines::Line,
    ) -> Self {
        Self {
            id,
            name: at.file.is_none().then_some(function),
            at,
            cost,
            breakdown,
            text,
            caller: caller.map(|caller| Box::new((*caller).into())),
        }
    }
}

/// The call tree of a flame graph. Each field up to `total` has one entry for each node, in preorder.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Flame {
    /// The ID of the node's function. A node without one has a negative number: -1 stands for `labels[0]`, and so on.
    pub id: Vec<i64>,
    pub depth: Vec<usize>,
    pub inlined: Vec<bool>,
    pub tail_call: Vec<bool>,
    pub own: Vec<bool>,
    pub kernel: Vec<bool>,
    pub called_at: Vec<Option<SourceLine>>,
    #[serde(rename = "self")]
    pub self_cost: Vec<u64>,
    pub total: Vec<u64>,
    pub labels: Vec<String>,
    pub omitted: Omitted,
}

impl From<Tree> for Flame {
    fn from(tree: Tree) -> Self {
        let mut flame = Self { omitted: tree.omitted, ..Self::default() };
        let mut label_ids = FxHashMap::default();
        for node in tree.nodes {
            let id = if let Some(function) = node.function {
                function.0.into()
            } else if let Some(id) = label_ids.get(&node.name) {
                *id
            } else {
                flame.labels.push(node.name.clone());
                let id = -(flame.labels.len() as i64);
                label_ids.insert(node.name, id);
                id
            };
            flame.id.push(id);
            flame.depth.push(node.depth);
            flame.inlined.push(node.inlined);
            flame.tail_call.push(node.tail_call);
            flame.own.push(node.own || node.may_be_own);
            flame.kernel.push(node.kernel);
            flame.called_at.push(node.called_at);
            flame.self_cost.push(node.self_cost);
            flame.total.push(node.total);
        }
        flame
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Loops {
    pub loops: Vec<LinkedLoop<SourceLoop>>,
    /// The functions that may have more loops, because some of their jumps could not be followed.
    pub incomplete: Vec<String>,
    /// Why the profile lacks machine code, if it lacks much.
    pub missing_code: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Remarks {
    /// The remarks on lines that have a cost.
    pub remarks: Vec<Linked<Ranked>>,
    pub calls_not_inlined: Vec<Linked<Call>>,
    pub loops_not_vectorised: Vec<LinkedLoop<ScalarLoop>>,
    pub advice: Option<String>,
}
