//! Shortens a function's name until it fits its frame, in the same steps as the web page and `zoom.js`.

/// The average width of a character, in pixels.
const CHARACTER_WIDTH: f64 = 6.5;
/// The room that a frame leaves around its label, in pixels.
const PADDING: f64 = 6.0;
/// A label keeps both ends of a name if it has room for this many characters.
const MIN_SPLIT_CHARACTERS: usize = 8;
const MIN_CHARACTERS: usize = 3;

/// The name with its last two components, such as `Vec::push`, and with only its last. A closure keeps two, because its
/// number alone says nothing. A name from Go loses the folders of its package.
pub fn shorter_forms(name: &str) -> [&str; 2] {
    // A separator within template arguments does not count.
    let mut depth = 0_usize;
    let mut starts = Vec::new();
    for (index, token) in name.match_indices(['<', '>', ':']) {
        match token {
            "<" => depth += 1,
            ">" => depth = depth.saturating_sub(1),
            _ if depth == 0 && name[index..].starts_with("::") => starts.push(index + 2),
            _ => {}
        }
    }
    let after = |separators: usize| starts.iter().nth_back(separators).map(|start| &name[*start..]);
    let Some(last) = after(0) else {
        let path_end =
            name.find(|c: char| !c.is_ascii_alphanumeric() && !"_./-".contains(c)).unwrap_or(name.len());
        return [&name[name[..path_end].rfind('/').map_or(0, |slash| slash + 1)..]; 2];
    };
    let last_two = after(1).unwrap_or(name);
    [last_two, if name.contains('{') { last_two } else { last }]
}

/// The longest form of the name that fits a frame of this many pixels. It is empty if the frame is too narrow for any.
pub fn fit(name: &str, pixels: f64) -> String {
    let room = ((pixels - PADDING) / CHARACTER_WIDTH) as usize;
    let [short, shortest] = shorter_forms(name);
    if let Some(form) = [name, short, shortest].into_iter().find(|form| form.chars().count() <= room) {
        return form.to_owned();
    }
    if room < MIN_CHARACTERS {
        return String::new();
    }
    let (characters, kept) = (Vec::from_iter(shortest.chars()), room - 1);
    let at_end = if kept < MIN_SPLIT_CHARACTERS { 0 } else { kept / 2 };
    characters[..kept - at_end].iter().chain(&['…']).chain(&characters[characters.len() - at_end..]).collect()
}

#[test]
fn a_name_loses_its_scopes_and_then_its_middle() {
    let fitted = |name, characters: u32| fit(name, f64::from(characters) * CHARACTER_WIDTH + PADDING);
    let name = "alloc::vec::Vec::extend_desugared";
    assert_eq!(
        [40, 25, 16, 11, 5, 2].map(|characters| fitted(name, characters)),
        [name, "Vec::extend_desugared", "extend_desugared", "exten…gared", "exte…", ""]
    );
    assert_eq!(fitted("app::main::{closure#0}", 17), "main::{closure#0}");
    assert_eq!(shorter_forms("std::vector<a::b<c::d>>::push"), ["vector<a::b<c::d>>::push", "push"]);
    assert_eq!(fitted("net/http.(*conn).serve", 20), "http.(*conn).serve");
}
