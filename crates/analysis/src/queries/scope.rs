//! Narrows a profile to one function: to all its instances, or only to those under given callers.

use super::amounts::WeightedStack;
use super::branches::BranchIndex;
use super::by_name;
use super::select::Selection;
use anyhow::{Result, ensure};
use callsite_profile::{
    FileId, Frame, FunctionId, InstanceId, LocationId, Profile, SourceLine, SymbolId, SymbolTables,
};
use rustc_hash::FxHashSet;
use std::num::NonZeroU32;
use std::path::Path;

/// A path of calls, which the web page builds as the user steps into callees.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub start: FunctionId,
    /// The calls that lead on from `start`.
    pub steps: Vec<RouteStep>,
}

/// One call of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteStep {
    /// The calling line.
    pub at: SourceLine,
    /// This picks one of several inlined calls on that line. Without it, the step stands for all of them.
    pub column: Option<NonZeroU32>,
    pub callee: FunctionId,
}

impl Route {
    /// The function at which the route ends.
    pub fn function(&self) -> FunctionId {
        self.steps.last().map_or(self.start, |step| step.callee)
    }
}

/// Whether `frames`, which go from a callee outwards, follow `calls` as far as both reach.
fn follows(frames: impl Iterator<Item = Frame> + Clone, calls: &[(FunctionId, RouteStep)]) -> bool {
    frames.clone().zip(frames.skip(1)).zip(calls).all(|((callee, caller), (function, step))| {
        (caller.function, caller.at) == (*function, step.at)
            && (step.column.is_none() || step.column == callee.call_column)
    })
}

/// A function, and the conditions that its callers must meet.
pub struct Scope {
    pub function: FunctionId,
    /// The `--scope` arguments. Each must match some frame above a frame of the function.
    callers: Vec<RequiredCaller>,
    /// The callers that must be directly above a frame of the function, each with its call, the innermost first.
    route: Vec<(FunctionId, RouteStep)>,
    /// The instances in scope, if they come from a route. Otherwise they are found in the selection.
    instances: Option<FxHashSet<(SymbolId, InstanceId)>>,
}

/// One `--scope` argument: a function, or a call site given as `FILE:LINE`.
enum RequiredCaller {
    Function(FunctionId),
    CallSite(Vec<FileId>, NonZeroU32),
}

impl RequiredCaller {
    fn parse(profile: &Profile, text: &str) -> Result<Self> {
        let site = text
            .rsplit_once(':')
            .filter(|_| !text.contains('@'))
            .and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let Some((file, line)) = site else { return by_name::function(profile, text).map(Self::Function) };
        let files = files_named(profile, file);
        ensure!(!files.is_empty(), "the profile has no file `{file}`");
        Ok(Self::CallSite(files, line))
    }

    fn matches(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(function) => frame.function == *function,
            Self::CallSite(files, line) => {
                frame.at.line == Some(*line) && frame.at.file.is_some_and(|file| files.contains(&file))
            }
        }
    }
}

/// The files whose paths end in `end`.
pub fn files_named(profile: &Profile, end: &str) -> Vec<FileId> {
    let end = path_clean::clean(end);
    let named = profile
        .tables
        .files
        .iter_enumerated()
        .filter(|(_, file)| path_clean::clean(&file.path).ends_with(&end));
    named.map(|(id, _)| id).collect()
}

/// The shortest `FILE:LINE` that means this line and no other.
pub fn argument_for_line(profile: &Profile, at: SourceLine) -> Option<String> {
    let path = path_clean::clean(&profile.tables.files[at.file?].path);
    let mut ends =
        path.ancestors().skip(1).filter_map(|above| path.strip_prefix(above).ok().and_then(Path::to_str));
    let end = ends.find(|end| files_named(profile, end).len() == 1).or(path.to_str())?;
    Some(format!("{end}:{}", at.line?))
}

/// Which of a line's costs a sample adds to, for one frame of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CostKind {
    SelfCost,
    Inlined,
    Calls,
}

/// One frame of the scope's function in one stack.
pub struct Hit<'a> {
    pub weighted: &'a WeightedStack,
    pub frame: &'a Frame,
    /// The instruction whose inline chain holds the frame.
    pub location: LocationId,
    pub kind: CostKind,
    /// The next frame inwards, whether it is inlined or really called.
    pub callee: Option<&'a Frame>,
    /// The frames above this one, from its caller outwards.
    pub callers: &'a [Frame],
}

impl Scope {
    /// Finds the function and the callers that the user named. It fails if the function has no instance under them.
    pub fn new(selection: &Selection, function: &str, callers: &[String]) -> Result<Self> {
        let profile = selection.profile;
        let scope = Self {
            function: by_name::function(profile, function)?,
            callers: callers
                .iter()
                .map(|text| RequiredCaller::parse(profile, text))
                .collect::<Result<_>>()?,
            route: Vec::new(),
            instances: None,
        };
        ensure!(
            callers.is_empty() || !scope.instances(selection).is_empty(),
            "no instance of {function} is under {}. Without --scope, `callsite annotate` lists its callers",
            callers.join(" and ")
        );
        Ok(scope)
    }

    /// The scope at the end of a route. `instances` are all instances of the route's last function.
    pub fn along(tables: &SymbolTables, route: &Route, instances: &[(SymbolId, InstanceId)]) -> Self {
        let callers = std::iter::once(route.start).chain(route.steps.iter().map(|step| step.callee));
        let mut sites = Vec::from_iter(callers.zip(route.steps.iter().copied()));
        sites.reverse();
        // Only the inlined calls within an instance's symbol can be checked here. Beyond its symbol, any instance may
        // be called along the rest of the route.
        let may_match = |&(symbol, instance): &(SymbolId, InstanceId)| {
            follows(tables.chain_from(symbol, instance, SourceLine::default()), &sites)
        };
        let instances = Some(instances.iter().copied().filter(may_match).collect());
        Self { function: route.function(), callers: Vec::new(), route: sites, instances }
    }

    /// Whether the scope has any condition on the callers.
    pub fn is_narrowed(&self) -> bool {
        !self.callers.is_empty() || !self.route.is_empty()
    }

    /// A warning for a report that leaves out the profile's branch records, because of a filter or of this scope's callers.
    pub fn hidden_branches(scope: Option<&Self>, selection: &Selection) -> Option<String> {
        let is_narrowed = scope.is_some_and(Self::is_narrowed) && selection.branches().is_some();
        (is_narrowed || selection.hides_branches()).then(|| {
            "The branch records are left out, because they cannot be narrowed to a thread, a time or a caller.".to_owned()
        })
    }

    /// The branch records, unless the scope names callers, which the records do not tell apart.
    pub fn branches<'s>(&self, selection: &'s Selection) -> Option<&'s BranchIndex> {
        selection.branches().filter(|_| !self.is_narrowed())
    }

    /// Whether a frame of the function is in scope. `frames` are that frame and all those above it.
    pub fn admits(&self, frames: &[Frame]) -> bool {
        let above = &frames[1..];
        above.len() >= self.route.len()
            && follows(frames.iter().copied(), &self.route)
            && self.callers.iter().all(|caller| above.iter().any(|frame| caller.matches(frame)))
    }

    /// Keeps only the stacks that have a frame in scope.
    pub fn narrow<'p>(&self, selection: &Selection<'p>) -> Selection<'p> {
        let mut stacks = Vec::new();
        self.for_each_hit(selection, |hit| stacks.push(*hit.weighted));
        stacks.dedup_by_key(|weighted| weighted.stack);
        selection.with_stacks(stacks)
    }

    /// Calls `visit` for each frame in scope. The frames of one stack come together, the innermost first.
    pub fn for_each_hit(&self, selection: &Selection, mut visit: impl FnMut(Hit)) {
        let mut frames = Vec::new();
        for weighted in &selection.stacks {
            frames.clear();
            frames.extend(selection.profile.frames(weighted.stack));
            let mut kind = CostKind::SelfCost;
            let mut locations = selection.profile.recording.locations_of(weighted.stack).peekable();
            for (depth, frame) in frames.iter().enumerate() {
                let callers = &frames[depth + 1..];
                // All frames of an inline chain share a location, and the frame that is not inlined ends the chain.
                let location = locations.peek().copied().unwrap_or_default();
                if !frame.is_inlined() {
                    locations.next();
                }
                if frame.function == self.function && self.admits(&frames[depth..]) {
                    visit(Hit { weighted, frame, location, kind, callee: frames[..depth].last(), callers });
                }
                // Once a real call has been passed, every frame above is waiting for it.
                kind = if frame.is_inlined() && kind != CostKind::Calls {
                    CostKind::Inlined
                } else {
                    CostKind::Calls
                };
            }
        }
    }

    /// The instances in scope: those that are inlined under the required callers, sampled or not, and those that were
    /// sampled under them.
    pub fn instances(&self, selection: &Selection) -> FxHashSet<(SymbolId, InstanceId)> {
        if let Some(known) = &self.instances {
            return known.clone();
        }
        let tables = &selection.profile.tables;
        let mut instances = FxHashSet::default();
        for (id, symbol) in tables.symbols.iter_enumerated() {
            for (instance, row) in symbol.instances.iter_enumerated() {
                if tables.function_of(row) != self.function {
                    continue;
                }
                let chain = || Vec::from_iter(tables.chain_from(id, instance, SourceLine::default()));
                if !self.is_narrowed() || self.admits(&chain()) {
                    instances.insert((id, instance));
                }
            }
        }
        if self.is_narrowed() {
            self.for_each_hit(selection, |hit| {
                instances.insert((hit.frame.symbol, hit.frame.instance));
            });
        }
        instances
    }
}
