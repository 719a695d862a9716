//! No module of the crate imports another that imports it back, by any way round.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

fn read_modules(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if ["lib", "mod"].contains(&name) { parent.to_vec() } else { [parent, &[name.into()]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, sources);
        } else {
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

/// Every path that the code outside tests spells out, with the braces of imports expanded.
fn paths(source: &str) -> Vec<Vec<String>> {
    let lines = source.lines().take_while(|&line| line != "#[cfg(test)]");
    let code: String = lines.flat_map(|line| [line.split("//").next().unwrap(), " "]).collect();
    // A visibility is no import.
    let code = code.replace("(in crate::", "(in ");
    let (mut paths, mut path, mut prefixes) = (Vec::new(), String::new(), vec![String::new()]);
    for character in code.chars() {
        if character.is_alphanumeric() || "_:".contains(character) {
            path.push(character);
            continue;
        }
        let whole = prefixes.last().unwrap().clone() + &std::mem::take(&mut path);
        match character {
            '{' if whole.ends_with("::") => prefixes.push(whole),
            _ if whole.contains("::") && !whole.ends_with("::") => {
                paths.push(whole.split("::").map(String::from).collect());
            }
            _ => {}
        }
        if character == '}' && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    paths
}

/// The innermost module on a path that is written in `from`, or `from` itself if the path leaves the crate.
fn resolve(sources: &BTreeMap<Module, String>, from: &Module, path: &[String]) -> Module {
    let mut module = from.clone();
    for segment in path {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match &segment[..] {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if sources.contains_key(&child) => module = child,
            _ => break,
        }
    }
    module
}

/// The imports that lie on a circle. One between directories counts for all that is in them.
fn circles(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let mut imports = BTreeSet::new();
    for (from, source) in sources {
        for to in paths(source).iter().map(|path| resolve(sources, from, path)).filter(|to| to != from) {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let name = |module: &Module| {
                [&module[..shared], &[module.get(shared).cloned().unwrap_or("self".into())]].concat().join("::")
            };
            imports.insert((name(from), name(&to)));
        }
    }
    loop {
        let (before, (importers, imported)): (_, (BTreeSet<_>, BTreeSet<_>)) =
            (imports.len(), imports.iter().cloned().unzip());
        imports.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if imports.len() == before {
            return imports.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

#[test]
fn no_imports_go_round_in_a_circle() {
    // The test binary may have been copied to another machine.
    let (directory, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), BTreeMap::new());
    if !directory.is_dir() {
        return crate::skip(&"the sources are not here");
    }
    read_modules(&directory, &[], &mut sources);
    assert_eq!(circles(&sources), [""; 0]);

    sources.get_mut(&vec!["body".to_owned()]).unwrap().push_str("use crate::{target::WARP, plan::{Plan}};");
    assert!(circles(&sources).contains(&"body -> plan".to_owned()));
}
