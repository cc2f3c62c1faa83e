//! The dashboard's files, built into the binary.

/// Lets the page load and ask for nothing but what this listener serves.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

/// The content type and the text of the file at `path`.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("../../assets/index.html")),
        "/assets/icon.svg" => ("image/svg+xml", include_str!("../../assets/icon.svg")),
        "/assets/style.css" => (STYLE, include_str!("../../assets/style.css")),
        "/assets/main.js" => (SCRIPT, include_str!("../../assets/main.js")),
        "/assets/charts.js" => (SCRIPT, include_str!("../../assets/charts.js")),
        "/assets/figures.js" => (SCRIPT, include_str!("../../assets/figures.js")),
        "/assets/text.js" => (SCRIPT, include_str!("../../assets/text.js")),
        "/assets/uplot.css" => (STYLE, include_str!("../../assets/uplot/uPlot.min.css")),
        "/assets/uplot.js" => (SCRIPT, include_str!("../../assets/uplot/uPlot.iife.min.js")),
        "/assets/uplot-license" => ("text/plain", include_str!("../../assets/uplot/LICENSE")),
        _ => return None,
    })
}
