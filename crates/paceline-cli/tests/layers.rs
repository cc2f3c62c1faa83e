//! The crate's top-level modules import one another in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// Stands for the crate's root, which uses every module. An import through it could hide any edge.
const ROOT: &str = "crate";

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Each top-level module under `src`, with the others that it names.
fn imports(src: &Path) -> Graph {
    let mut graph = Graph::new();
    for entry in fs::read_dir(src).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["main", "lib"].contains(&module) {
            scan_path(&path, 1, graph.entry(module.into()).or_default());
        }
    }
    let modules = BTreeSet::from_iter(graph.keys().cloned());
    for (module, names) in &mut graph {
        names.remove(module);
        if !names.is_subset(&modules) {
            names.retain(|name| modules.contains(name));
            names.insert(ROOT.into());
        }
    }
    graph.insert(ROOT.into(), modules);
    graph
}

/// `depth` is how many `super`s lead from the module at `path` to the root.
fn scan_path(path: &Path, depth: usize, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            scan_path(&path, depth + usize::from(!path.ends_with("mod.rs")), names);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        scan(fs::read_to_string(path).unwrap().parse().unwrap(), depth, names);
    }
}

/// Collects the name that follows the root in each path.
fn scan(tokens: TokenStream, depth: usize, names: &mut BTreeSet<String>) {
    let tokens = Vec::from_iter(tokens);
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = index >= 2 && is(&tokens[index - 2], "mod");
            scan(group.stream(), depth + usize::from(is_module), names);
        }
        let rest = &tokens[index..];
        let above = (0..depth).try_fold(rest, |rest, _| after(rest, "super"));
        match after(rest, "crate").or(above) {
            Some([TokenTree::Group(group), ..]) => {
                let list = Vec::from_iter(group.stream());
                let firsts = list.split(|token| is(token, ",")).filter_map(<[_]>::first);
                names.extend(firsts.map(ToString::to_string));
            }
            Some([name, ..]) => names.extend([name.to_string()]),
            _ => {}
        }
    }
}

/// What follows `word::`, if the tokens begin with that.
fn after<'a>(tokens: &'a [TokenTree], word: &str) -> Option<&'a [TokenTree]> {
    let ([first, a, b], rest) = tokens.split_first_chunk()?;
    (is(first, word) && is(a, ":") && is(b, ":")).then_some(rest)
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// One cycle among the top-level modules under `src`, as `a -> b -> a`.
fn cycle(src: &Path) -> Option<String> {
    let mut graph = imports(src);
    while let Some(leaf) = graph.iter().find(|it| it.1.is_empty()).map(|it| it.0.clone()) {
        graph.remove(&leaf);
        graph.values_mut().for_each(|names| _ = names.remove(&leaf));
    }
    // Each module that is left imports another, so any walk comes round.
    let mut walk = vec![graph.keys().next()?.as_str()];
    loop {
        let next = graph[*walk.last()?].first()?;
        if let Some(start) = walk.iter().position(|seen| seen == next) {
            return Some(format!("{} -> {next}", walk[start..].join(" -> ")));
        }
        walk.push(next);
    }
}

#[test]
fn top_level_modules_form_no_cycle() {
    assert_eq!(cycle(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")), None);
}

#[test]
fn each_folder_of_the_core_imports_only_from_those_below() {
    let order = ["client", "server", "fleet", "retry", "limit", "types"];
    let graph = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../paceline-core/src"));
    assert_eq!(graph[ROOT].len(), order.len());
    for (at, folder) in order.iter().enumerate() {
        let names = &graph[*folder];
        assert!(names.iter().all(|name| order[at..].contains(&&**name)), "{folder}: {names:?}");
    }
}

#[test]
fn a_cycle_is_found_however_the_path_is_written() {
    let found = Some("a -> b -> a");
    for (text, expected) in [
        ("use crate::a::A;", found),
        ("use crate::{b::B, a::{A, C}};", found),
        ("fn f() { crate::a::f() }", found),
        ("use super::super::a;", found),
        ("use crate::Reexported;", Some("a -> b -> crate -> a")),
        ("use super::a; use crate::b::{a, c};", None),
        ("mod tests { use super::super::a; }", None),
        ("/// [`crate::a`]\npub(crate) const A: &str = \"crate::a\";", None),
    ] {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("b")).unwrap();
        fs::write(src.path().join("a.rs"), "use crate::b;").unwrap();
        fs::write(src.path().join("b/inner.rs"), text).unwrap();
        assert_eq!(cycle(src.path()).as_deref(), expected, "{text}");
    }
}
