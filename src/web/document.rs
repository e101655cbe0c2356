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
    "controls",
    "cost_format",
    "deltas",
    "divider",
    "dom",
    "flame",
    "flame_layout",
    "flame_style",
    "format",
    "functions",
    "header",
    "jump_arrows",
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
    "source",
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

/// `embedded` is the gzipped responses of an exported file, and is empty for the server. It is written as base64.
/// Nothing else in the document comes from the profile, so nothing needs escaping.
pub fn document(embedded: &[u8]) -> String {
    let imports = Map::from_iter(MODULES.iter().map(|(name, text)| {
        // A relative import cannot be resolved against a `data:` URL, so it becomes a name in the import map.
        let text = format!("{}//# sourceURL={name}.js", text.replace("from \"./", "from \"callsite/"));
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
<script type="application/gzip" id="embedded">{}</script>
<script type="module">import "callsite/main.js";</script>
</head>
<body><p class="notice">Opening the profile. This page needs JavaScript.</p></body>
</html>
"#,
        include_str!("page/style.css"),
        json!({ "imports": imports }),
        BASE64_STANDARD.encode(embedded),
    )
}
