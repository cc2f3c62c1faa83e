//! The README and the pages under `docs/` agree with the product and with each other.

mod examples;
mod page;

use std::fs;
use std::path::Path;

use page::{Page, manual, root};

#[test]
fn each_relative_link_and_anchor_leads_somewhere() {
    let mut broken = Vec::new();
    for page in manual() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let is_sound = root().join(&target).exists()
                && (anchor.is_empty() || Page::read(target).anchors.iter().any(|it| it == anchor));
            if !is_sound {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_every_page() {
    let readme = Page::read("README.md".into());
    for page in manual().iter().filter(|page| page.path != readme.path) {
        assert!(readme.links.iter().any(|link| Path::new(link) == page.path), "{:?}", page.path);
    }
}

#[test]
fn each_page_with_rust_in_it_is_a_doctest() {
    let library = fs::read_to_string(root().join("crates/paceline/src/lib.rs")).unwrap();
    for page in manual().iter().filter(|page| page.blocks("rust").next().is_some()) {
        let name = page.path.file_name().unwrap().to_str().unwrap();
        let include =
            if name == "README.md" { "CARGO_PKG_README" } else { &format!("../docs/{name}") };
        assert!(library.contains(include), "include {name} at the end of the library's lib.rs");
    }
}

#[test]
fn every_flag_is_in_the_manual() {
    let text: String = manual().into_iter().map(|page| page.text).collect();
    for command in ["run", "proxy", "gateway", "status", "demo", "explain", "schedule", "sim"] {
        let help = examples::paceline(&root(), &[command, "-h"]).unwrap();
        let first_words = help.lines().filter_map(|line| line.split_whitespace().next());
        for flag in first_words.filter(|word| word.starts_with("--")) {
            // `schedule` takes a line's settings under their own names.
            let key = format!("`{}`", flag[2..].replace('-', "_"));
            let is_setting = command == "schedule" && text.contains(&key);
            assert!(text.contains(flag) || is_setting, "{command} {flag}");
        }
    }
}

#[test]
fn every_setting_of_a_line_is_in_the_config_reference() {
    let reference = Page::read("docs/config.md".into()).text;
    for name in paceline::Settings::NAMES {
        assert!(reference.contains(&format!("`{name}`")), "{name}");
    }
}
