//! Tests that the top-level modules import each other without a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code of a file or of a folder, without its comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    fs::read_to_string(path).unwrap().lines().flat_map(|line| line.split("//").next()).collect()
}

/// The names that follow the crate's root in paths. Of a group in braces, that is every name in it.
fn imports(code: &str) -> BTreeSet<String> {
    let names = code.split(concat!("crate", "::")).skip(1).flat_map(|path| {
        let count = if path.starts_with('{') { usize::MAX } else { 1 };
        path.split(';').take(1).flat_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_')).take(count)
    });
    names.map(String::from).collect()
}

#[test]
fn modules_form_no_circle() {
    let mut modules = BTreeMap::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        modules.insert(path.file_stem().unwrap().to_string_lossy().into_owned(), imports(&code(&path)));
    }
    while !modules.is_empty() {
        let is_lowest = |name: &&String| modules[*name].iter().all(|used| used == *name || !modules.contains_key(used));
        let lowest = modules.keys().find(is_lowest).cloned();
        modules.remove(&lowest.unwrap_or_else(|| panic!("there is a circle among {modules:?}")));
    }
}
