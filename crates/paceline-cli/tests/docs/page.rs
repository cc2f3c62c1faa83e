//! The manual's pages, as code blocks, links and anchors.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the repository's root.
    pub path: PathBuf,
    pub text: String,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
    /// Each with its language, which is empty if it names none.
    blocks: Vec<(String, String)>,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The README and every page under `docs/`.
pub fn manual() -> Vec<Page> {
    let files = fs::read_dir(root().join("docs")).unwrap();
    let paths = files.map(|file| Path::new("docs").join(file.unwrap().file_name()));
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.chain(["README.md".into()]).map(Page::read).collect()
}

impl Page {
    pub fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(root().join(&path)).unwrap();
        let mut page = Self { path, ..Self::default() };
        let (mut language, mut content) = (String::new(), String::new());
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Start(Tag::Heading { .. }) => content.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    content.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(info) => info.split(',').take(1).collect(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(part) | Event::Code(part) => content.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&content)),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push((language.clone(), content.clone()));
                }
                _ => {}
            }
        }
        Self { text, ..page }
    }

    pub fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |(its, _)| its == language).map(|(_, code)| code.as_str())
    }
}

/// A heading's anchor, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
