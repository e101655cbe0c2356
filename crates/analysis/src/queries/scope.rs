//! The part of a profile that is about one function: all its instances, or those under given callers.

use super::find;
use super::select::Selection;
use super::select::WeightedStack;
use crate::reports::page::inspect::Route;
use anyhow::{Result, ensure};
use callsite_profile::{
    FileId, Frame, FunctionId, InstanceId, LocationId, Profile, SourceLine, SymbolId, SymbolTables,
};
use rustc_hash::FxHashSet;
use std::num::NonZeroU32;
use std::path::Path;

pub struct Scope {
    pub function: FunctionId,
    /// Each must be somewhere above a frame of the function.
    callers: Vec<Above>,
    /// These must be right above it, the innermost first.
    route: Vec<(FunctionId, SourceLine)>,
    /// Known beforehand on a route, and otherwise found in the selection.
    instances: Option<FxHashSet<(SymbolId, InstanceId)>>,
}

enum Above {
    Function(FunctionId),
    Site(Vec<FileId>, NonZeroU32),
}

impl Above {
    fn parse(profile: &Profile, text: &str) -> Result<Self> {
        let site = text
            .rsplit_once(':')
            .filter(|_| !text.contains('@'))
            .and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let Some((file, line)) = site else { return find::function(profile, text).map(Self::Function) };
        let files = files_named(profile, file);
        ensure!(!files.is_empty(), "the profile has no file `{file}`");
        Ok(Self::Site(files, line))
    }

    fn fits(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(function) => frame.function == *function,
            Self::Site(files, line) => {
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

/// The shortest `FILE:LINE` that means this line alone.
pub fn way_to_name_site(profile: &Profile, at: SourceLine) -> Option<String> {
    let path = path_clean::clean(&profile.tables.files[at.file?].path);
    let mut ends =
        path.ancestors().skip(1).filter_map(|above| path.strip_prefix(above).ok().and_then(Path::to_str));
    let end = ends.find(|end| files_named(profile, end).len() == 1).or(path.to_str())?;
    Some(format!("{end}:{}", at.line?))
}

/// Which of a line's costs a sample is, for one frame of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    SelfCost,
    Inlined,
    Calls,
}

/// One frame of the function in one stack.
pub struct Hit<'a> {
    pub weighted: &'a WeightedStack,
    pub frame: &'a Frame,
    /// The instruction whose chain it is in.
    pub location: LocationId,
    pub kind: Kind,
    pub callee: Option<&'a Frame>,
    /// The frames above it, from its caller outwards.
    pub callers: &'a [Frame],
}

impl Scope {
    pub fn new(selection: &Selection, function: &str, callers: &[String]) -> Result<Self> {
        let profile = selection.profile;
        let scope = Self {
            function: find::function(profile, function)?,
            callers: callers.iter().map(|text| Above::parse(profile, text)).collect::<Result<_>>()?,
            route: Vec::new(),
            instances: None,
        };
        ensure!(
            callers.is_empty() || !scope.instances(selection).is_empty(),
            "no instance of {function} is under {}. Without --scope, `callsite annotate` lists those that there are",
            callers.join(" and ")
        );
        Ok(scope)
    }

    /// `instances` are all those of the route's last function.
    pub fn along(tables: &SymbolTables, route: &Route, instances: &[(SymbolId, InstanceId)]) -> Self {
        let callers = std::iter::once(route.start).chain(route.steps.iter().map(|(_, callee)| *callee));
        let mut sites = Vec::from_iter(callers.zip(route.steps.iter().map(|(at, _)| *at)));
        sites.reverse();
        // Beyond its symbol, any instance may be called along the rest of the route.
        let may_fit = |&(symbol, instance): &(SymbolId, InstanceId)| {
            let above = tables.chain_from(symbol, instance, SourceLine::default()).skip(1);
            above.zip(&sites).all(|(frame, site)| (frame.function, frame.at) == *site)
        };
        let instances = Some(instances.iter().copied().filter(may_fit).collect());
        Self { function: route.function(), callers: Vec::new(), route: sites, instances }
    }

    pub fn is_narrowed(&self) -> bool {
        !self.callers.is_empty() || !self.route.is_empty()
    }

    /// `above` are the frames above one of the function's.
    pub fn admits(&self, above: &[Frame]) -> bool {
        let nearest = above.iter().take(self.route.len()).map(|frame| (frame.function, frame.at));
        nearest.eq(self.route.iter().copied())
            && self.callers.iter().all(|caller| above.iter().any(|frame| caller.fits(frame)))
    }

    /// With only the stacks that have a frame in scope.
    pub fn narrow<'p>(&self, selection: &Selection<'p>) -> Selection<'p> {
        let mut stacks = Vec::new();
        self.each_hit(selection, |hit| stacks.push(*hit.weighted));
        stacks.dedup_by_key(|weighted| weighted.stack);
        selection.with_stacks(stacks)
    }

    /// Calls `take` for each frame in scope, with those of one stack together and innermost first.
    pub fn each_hit(&self, selection: &Selection, mut take: impl FnMut(Hit)) {
        let mut frames = Vec::new();
        for weighted in &selection.stacks {
            frames.clear();
            frames.extend(selection.profile.frames(weighted.stack));
            let mut kind = Kind::SelfCost;
            let mut locations = selection.profile.recording.locations_of(weighted.stack).peekable();
            for (depth, frame) in frames.iter().enumerate() {
                let callers = &frames[depth + 1..];
                let location = if frame.is_inlined() { locations.peek().copied() } else { locations.next() }
                    .unwrap_or_default();
                if frame.function == self.function && self.admits(callers) {
                    take(Hit { weighted, frame, location, kind, callee: frames[..depth].last(), callers });
                }
                // Once a real call has been passed, every frame above is waiting for it.
                kind = if frame.is_inlined() && kind != Kind::Calls { Kind::Inlined } else { Kind::Calls };
            }
        }
    }

    /// Those that are inlined under the callers, sampled or not, and those that were sampled under them.
    pub fn instances(&self, selection: &Selection) -> FxHashSet<(SymbolId, InstanceId)> {
        if let Some(known) = &self.instances {
            return known.clone();
        }
        let tables = &selection.profile.tables;
        let mut instances = FxHashSet::default();
        for (id, symbol) in tables.symbols.iter_enumerated() {
            for (instance, _) in symbol
                .instances
                .iter_enumerated()
                .filter(|(_, each)| tables.function_of(each) == self.function)
            {
                let above = || Vec::from_iter(tables.chain_from(id, instance, SourceLine::default()).skip(1));
                if !self.is_narrowed() || self.admits(&above()) {
                    instances.insert((id, instance));
                }
            }
        }
        if self.is_narrowed() {
            self.each_hit(selection, |hit| {
                instances.insert((hit.frame.symbol, hit.frame.instance));
            });
        }
        instances
    }
}
