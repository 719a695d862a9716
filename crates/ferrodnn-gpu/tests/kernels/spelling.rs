//! A name that the host and a template spell differently is an error, and never a feature that is silently left out.

use std::collections::BTreeSet;

use ferrodnn_gpu::{Error, Source, TEMPLATES, Target};

use crate::{check, compile};

/// The text of a source, with each template that it includes in place. Each line says whether the host wrote it.
fn lines<'a>(text: &'a str, is_hosts: bool, included: &mut BTreeSet<&'a str>) -> Vec<(&'a str, bool)> {
    let expand = |line: &'a str| {
        let path = line.strip_prefix("#include \"").map(|rest| rest.trim_end_matches('"'));
        // The emulator has its own instructions.
        match path.filter(|path| !path.starts_with("base/") && !path.ends_with("ptx.cuh")) {
            Some(path) if included.insert(path) => {
                lines(TEMPLATES.iter().find(|template| template.0 == path).unwrap().1, false, included)
            }
            Some(_) => Vec::new(),
            None => vec![(line, is_hosts)],
        }
    };
    text.lines().filter(|&line| line != "#pragma once").flat_map(expand).collect()
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn misspelt(source: &Source, name: &str, by_host: bool) -> Source {
    let respell = |piece: &str| match piece.trim_end_matches(|it| !is_in_name(it)) == name {
        true => format!("mis{piece}"),
        false => piece.to_owned(),
    };
    let edit = |(line, is_hosts): (&str, bool)| match is_hosts == by_host {
        true => line.split_inclusive(|it| !is_in_name(it)).map(respell).collect(),
        false => line.to_owned(),
    };
    let lines: Vec<String> = lines(&source.text, true, &mut BTreeSet::new()).into_iter().map(edit).collect();
    Source { name: source.name.clone(), text: lines.join("\n") }
}

#[test]
fn a_name_that_is_misspelt_on_either_side_does_not_compile() {
    let sources: Vec<_> = compile::sources(Target::H100, usize::MAX).into_values().flatten().collect();
    let asked_for = |(_, text): &(&str, &'static str)| text.split("HAS(").skip(1).map(|rest| rest.split(')').next());
    let templates = TEMPLATES.iter().filter(|(path, _)| !path.starts_with("base/"));
    let optional: BTreeSet<_> = templates.flat_map(asked_for).flatten().collect();
    assert!(optional.len() > 10, "{optional:?}");

    let mut cases = Vec::new();
    let mut add = |name, declaration: String, usage: String| {
        let suits = |source: &&Source| {
            let is_used = |&(line, is_hosts): &(&str, bool)| !is_hosts && line.contains(&usage);
            source.text.contains(&declaration) && lines(&source.text, true, &mut BTreeSet::new()).iter().any(is_used)
        };
        let source = sources.iter().find(suits).unwrap_or_else(|| panic!("no kernel declares {declaration:?}"));
        cases.extend([true, false].map(|by_host| (source, name, by_host)));
    };
    optional.iter().for_each(|&name| add(name, format!("> {name};"), format!("HAS({name})")));
    add("mask", "Absent mask".into(), "HAS(mask)".into());
    add("vectors", " vectors;".into(), "p.vectors".into());
    add("PREFETCHES", "PREFETCHES = true".into(), "PREFETCHES".into());

    match misspelt(cases[0].0, "nothing", true).compile(&Target::H100) {
        Err(missing @ Error::NoCompiler { .. }) => return crate::skip(&missing),
        faithful => drop(faithful.unwrap()),
    }
    check::in_parallel(cases.into_iter(), |(source, name, by_host)| {
        match misspelt(source, name, by_host).compile(&Target::H100) {
            Err(Error::Compile { log, .. }) if log.contains(name) => Ok(()),
            other => {
                Err(format!("{name} in {}, misspelt by the host: {by_host}, gives {:?}", source.name, other.err()))
            }
        }
    });
}

#[test]
fn no_template_asks_whether_a_name_exists() {
    for (path, text) in TEMPLATES.iter().filter(|(path, _)| !path.starts_with("base/")) {
        let mut code = text.lines().flat_map(|line| line.split("//").next());
        // Only the compiler's own macros, which tell the card, may be asked about.
        let asks_host = |line: &str| line.starts_with("#if") && !line.contains(" __") && !line.contains("(__");
        assert!(!code.any(|line| line.contains("requires {") || asks_host(line)), "{path} must use HAS");
    }
}
