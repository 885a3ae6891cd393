//! What the pages say of each other and of the source.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Where the messages that users see are written.
const SOURCES: [&str; 6] =
    ["src", "capi", "cli/src", "openmpi", "rendezvous/src", "transports/src"];

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The files below `folder` with one of these extensions, as paths from the root.
pub(crate) fn files(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(Result::unwrap);
    let below = |entry: fs::DirEntry| match folder.join(entry.file_name()) {
        path if entry.path().is_dir() => files(&path, extensions),
        path if extensions.iter().any(|it| path.extension() == Some(it.as_ref())) => vec![path],
        _ => Vec::new(),
    };
    entries.flat_map(below).collect()
}

fn pages() -> Vec<PathBuf> {
    [vec!["README.md".into()], files("docs".as_ref(), &["md"])].concat()
}

/// A page without its fenced code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

fn links(page: &Path) -> Vec<String> {
    prose(page).split("](").skip(1).filter_map(|it| Some(it.split_once(')')?.0.into())).collect()
}

/// The names that GitHub gives the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let exists = Path::new(ROOT).join(&target).exists();
            if !exists || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let links = links("README.md".as_ref());
    for page in files("docs".as_ref(), &["md"]) {
        assert!(links.iter().any(|link| Path::new(link) == page), "no link to {page:?}");
    }
}

#[test]
fn every_page_with_a_rust_example_is_a_doctest() {
    for page in pages().iter().filter(|page| read(page).contains("```rust")) {
        let is_listed = crate::PAGES_WITH_EXAMPLES.iter().any(|it| Path::new(it) == page);
        assert!(is_listed, "add {page:?} to tests/manual/src/lib.rs");
    }
}

/// A message is the code that starts a row, with `…` for each part that varies.
#[test]
fn every_message_in_troubleshooting_is_in_the_source() {
    let sources = SOURCES.iter().flat_map(|folder| files(folder.as_ref(), &["rs", "c"]));
    let source: String = sources.filter(|path| !path.ends_with("tests.rs")).map(read).collect();
    // A string goes on after a backslash at the end of a line.
    let source: String = source.split("\\\n").map(str::trim_start).collect();
    let page = read("docs/troubleshooting.md");
    let (_introduction, page) = page.split_once("\n## ").unwrap();
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let parts: Vec<_> = rows.flat_map(|(message, _)| message.split('…')).map(str::trim).collect();
    assert!(parts.len() > 20, "{parts:#?}");
    let missing: Vec<_> = parts.iter().filter(|&&part| !source.contains(part)).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}

/// A step is a row that has functions, and then their file.
#[test]
fn every_step_in_architecture_is_in_its_file() {
    let page = read("docs/architecture.md");
    let (_parts, paths) = page.split_once("\n## An 8-byte message").unwrap();
    let steps: Vec<_> = paths.lines().filter(|line| line.starts_with("| `")).collect();
    assert!(steps.len() > 20, "{steps:#?}");
    let mut missing = Vec::new();
    for step in steps {
        let cells: Vec<_> = step.split(" | ").collect();
        let file = cells[1].trim_matches('`');
        let source = fs::read_to_string(Path::new(ROOT).join(file)).unwrap_or_default();
        let words: Vec<_> = source.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let names = cells[0].split('`').skip(1).step_by(2).flat_map(|name| name.split("::"));
        missing.extend(names.filter(|name| !words.contains(name)).map(|name| (file, name)));
    }
    assert!(missing.is_empty(), "{missing:#?}");
}
