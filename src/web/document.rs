//! The page as one HTML document. Its modules are `data:` addresses in an import map, so they need no
//! bundler and load from a file on disk.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, json};

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name, ".js")))),*] };
}

const MODULES: &[(&str, &str)] = &modules![
    "arrows",
    "assembly",
    "brackets",
    "changes",
    "changed_lines",
    "code",
    "code_bar",
    "controls",
    "data",
    "divider",
    "dom",
    "figures",
    "flame",
    "flame_layout",
    "flame_look",
    "format",
    "functions",
    "header",
    "list",
    "loops",
    "main",
    "menu",
    "overview",
    "pane",
    "panels",
    "remarks",
    "shifts",
    "source",
    "state",
    "table",
    "timeline"
];

const POLICY: &str = "default-src 'none'; script-src data: 'unsafe-inline'; style-src 'unsafe-inline'; \
                      img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'";
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Cpath d='M1 2h14v3H1zM1 6.500h9v3H1zM1 11h5v3H1z' fill='%23ee7d16'/%3E%3C/svg%3E";

/// `kept` is the gzipped answers of an exported file. Nothing else in the document is from the profile.
pub fn document(kept: &[u8]) -> String {
    let imports = Map::from_iter(MODULES.iter().map(|(name, text)| {
        // A `data:` address has nothing for a path to be relative to.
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
<script type="application/gzip" id="kept">{}</script>
<script type="module">import "callsite/main.js";</script>
</head>
<body><p class="notice">Opening the profile. This page needs JavaScript.</p></body>
</html>
"#,
        include_str!("page/style.css"),
        json!({ "imports": imports }),
        BASE64_STANDARD.encode(kept),
    )
}
