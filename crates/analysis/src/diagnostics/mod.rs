//! The warnings that come with a report. Each says what limits the report's accuracy, why, and what would help.

mod attribution;
pub(crate) mod heap;
pub(crate) mod machine_code;
pub(crate) mod modules;
mod names;
mod runtimes;
mod sampling;
mod stacks;
pub(crate) mod thresholds;

pub use sampling::missing_system_time;

use crate::queries::select::Selection;

/// All warnings about a selection, starting with those that the recorder or importer left in the profile.
pub fn warnings(selection: &Selection) -> Vec<String> {
    let mut warnings = selection.profile.recording.metadata.notes.clone();
    warnings.extend(sampling::processes_left(selection));
    if selection.heap_event().is_some() {
        warnings.extend(heap::warnings(selection));
    } else {
        warnings.extend(sampling::few_samples(selection));
    }
    warnings.extend(sampling::difference_profile(selection));
    if selection.heap_event().is_none() {
        warnings.extend(sampling::losses(selection));
    }
    warnings.extend(sampling::unsampled_time(selection));
    warnings.extend(stacks::incomplete_stacks(selection));
    warnings.extend(runtimes::missing_script_frames(selection));
    warnings.extend(runtimes::unnamed_jit_code(selection));
    warnings.extend(names::missing_names(selection));
    warnings.extend(attribution::identical_code_folding(selection));
    warnings.extend(attribution::criterion_statistics(selection));
    warnings.extend(attribution::libraries_without_source(selection));
    warnings.extend(attribution::changed_source(selection));
    warnings.extend(attribution::unused_corrections(selection));
    warnings
}
