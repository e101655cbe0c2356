//! Packs the page into one HTML document. Its JavaScript modules become `data:` URLs in an import map, so they need
//! no bundler, and they load even when the document is a file on disk.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, json};

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name, ".js")))),*] };
}

/// The name and the source of each module in `page/`.
const MODULES: &[(&str, &str)] = &modules![
    "api",
    "assembly",
    "branches",
    "breakdown",
    "changed_flame",
    "changed_functions",
    "changed_lines",
    "changes",
    "code",
    "code_bar",
    "connection",
    "controls",
    "cost_format",
    "deltas",
    "divider",
    "dom",
    "embedded/answers",
    "embedded/chunks",
    "embedded/flame",
    "embedded/inspection",
    "embedded/lines",
    "embedded/loops",
    "embedded/remarks",
    "embedded/scope",
    "embedded/selection",
    "embedded/tally",
    "embedded/totals",
    "flame",
    "flame_layout",
    "flame_search",
    "flame_style",
    "format",
    "functions",
    "groups",
    "header",
    "jump_arrows",
    "keys",
    "list",
    "live_memory",
    "loop_extent",
    "loops",
    "main",
    "menu",
    "overview",
    "pane",
    "panels",
    "remarks",
    "routes",
    "scroll",
    "search",
    "source",
    "source_rows",
    "state",
    "table",
    "timeline",
    "verdict"
];

/// The Content Security Policy. It lets the page connect to its own server, and load nothing from anywhere.
const POLICY: &str = "default-src 'none'; script-src data: 'unsafe-inline'; style-src 'unsafe-inline'; \
                      img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'";
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Cpath d='M1 2h14v3H1zM1 6.500h9v3H1zM1 11h5v3H1z' fill='%23ee7d16'/%3E%3C/svg%3E";

/// Some responses of an exported file, as one gzipped JSON object that has a field for each path.
pub struct Chunk {
    pub paths: Vec<String>,
    pub gzipped: Vec<u8>,
}

/// `chunks` is empty for the server. A chunk is written as base64, and its paths hold only words and IDs. Nothing else in
/// the document comes from the profile, so nothing needs escaping.
pub fn document(chunks: &[Chunk]) -> String {
    let embedded = String::from_iter(chunks.iter().map(|Chunk { paths, gzipped }| {
        let (paths, base64) = (paths.join(" "), BASE64_STANDARD.encode(gzipped));
        format!("<script type=\"application/gzip\" data-paths=\"{paths}\">{base64}</script>\n")
    }));
    let imports = Map::from_iter(MODULES.iter().map(|(name, text)| {
        // A relative import cannot be resolved against a `data:` URL, so it becomes a name in the import map.
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let text = text
            .replace("from \"./", &format!("from \"callsite/{folder}"))
            .replace("from \"../", "from \"callsite/");
        let text = format!("{text}//# sourceURL={name}.js");
        (
            format!("callsite/{name}.js"),
            format!("data:text/javascript;charset=utf-8;base64,{}", BASE64_STANDARD.encode(text)).into(),
        )
    }));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>callsite</title>
<link rel="icon" href="{ICON}">
<style>{}</style>
<script type="importmap">{}</script>
{embedded}<script type="module">import "callsite/main.js";</script>
</head>
<body><p class="notice">Opening the profile. This page needs JavaScript.</p></body>
</html>
"#,
        include_str!("page/style.css"),
        json!({ "imports": imports }),
    )
}
