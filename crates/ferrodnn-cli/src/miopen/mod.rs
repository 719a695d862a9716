//! MIOpenDriver's command lines, in which the shapes of real models circulate, and the logs that MIOpen writes them to.
//!
//! A command gives the very problem that the driver would run, or an error.

mod activ;
mod bnorm;
mod conv;
mod flags;
mod fusion;
mod gemm;
mod layernorm;
mod logger;
mod nodes;
mod pool;
mod scan;
mod softmax;

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrodnn::{DataType, Graph};

/// The most different commands in one file.
const MOST_COMMANDS: usize = 1 << 16;

const OPERATIONS: [&str; 9] = ["conv", "bnorm", "pool", "activ", "softmax", "layernorm", "gemm", "CBAInfer", "CAInfer"];
const SUFFIXES: [&str; 7] = ["", "fp32", "fp16", "bfp16", "int8", "fp16fp32", "bfp16fp32"];

/// One command, however often a text has it.
pub struct Command {
    /// How many times it was called.
    pub count: u64,
    /// A graph for each of its passes, or the line on which it first stands and why it cannot run.
    pub graphs: Result<Vec<Graph>>,
}

/// Whether this is meant as a command, and not as the name of a file.
pub fn is_command(text: &str) -> bool {
    text.trim().contains(' ') && !scan::commands(text, is_operation).is_empty()
}

/// Whether MIOpen has logged a command in these bytes.
pub fn is_log(bytes: &[u8]) -> bool {
    bytes.windows(scan::LOG_MARK.len()).any(|window| window == scan::LOG_MARK.as_bytes())
}

/// The commands among the lines of a text, in the order of their first calls.
pub fn read(text: &str) -> Result<Vec<Command>> {
    let (mut positions, mut found) = (HashMap::new(), Vec::new());
    for (number, line) in scan::lines(text) {
        for call in scan::commands(&line, is_operation) {
            let words = call.words.map(|words| logger::respelled(words, call.is_logged));
            let position = *positions.entry(words.clone()).or_insert(found.len());
            if position == found.len() {
                ensure!(position < MOST_COMMANDS, "it has more than {MOST_COMMANDS} different commands");
                found.push((number, words, 0));
            }
            found[position].2 = call.count.saturating_add(found[position].2);
        }
    }
    ensure!(!found.is_empty(), "it holds neither a graph nor a MIOpenDriver command");
    let command = |(number, words, count): (usize, Option<Vec<String>>, u64)| {
        let graphs = match words {
            Some(words) => named_graphs(&words).with_context(|| format!("line {number}: {}", words.join(" "))),
            None => Err(anyhow!("line {number}: it is longer than the limit of {} bytes", scan::MOST_LINE_BYTES)),
        };
        Command { count, graphs }
    };
    Ok(found.into_iter().map(command).collect())
}

/// The operation and the type's suffix in a word such as `convfp16`.
fn split(word: &str) -> Option<(&'static str, &'static str)> {
    OPERATIONS.into_iter().find_map(|operation| {
        let (start, rest) = word.split_at_checked(operation.len())?;
        let suffix = SUFFIXES.into_iter().find(|suffix| rest.eq_ignore_ascii_case(suffix))?;
        start.eq_ignore_ascii_case(operation).then_some((operation, suffix))
    })
}

fn is_operation(word: &str) -> bool {
    split(word).is_some()
}

fn named_graphs(words: &[String]) -> Result<Vec<Graph>> {
    let (name, arguments) = words.split_first().context("there is no operation")?;
    let known = || format!("{name:.40?} is none of {}, with or without a type such as fp16", OPERATIONS.join(", "));
    let (operation, suffix) = split(name).with_context(known)?;
    let mut graphs = graphs(operation, suffix, &Vec::from_iter(arguments.iter().map(String::as_str)))?;
    let (command, is_alone) = (words.join(" "), graphs.len() == 1);
    for graph in &mut graphs {
        graph.name = if is_alone { command.clone() } else { format!("{command} ({})", graph.name) };
        graph.validate()?;
    }
    Ok(graphs)
}

fn graphs(operation: &str, suffix: &str, arguments: &[&str]) -> Result<Vec<Graph>> {
    let (data_type, is_mixed) = match (operation, suffix) {
        (_, "" | "fp32") => (DataType::Float, false),
        (_, "fp16") => (DataType::Half, false),
        (_, "bfp16") => (DataType::BFloat16, false),
        ("conv", "int8") => (DataType::Int8, false),
        ("bnorm", "fp16fp32") => (DataType::Half, true),
        ("bnorm", "bfp16fp32") => (DataType::BFloat16, true),
        _ => bail!("{operation} has no type {suffix}"),
    };
    match operation {
        "conv" => conv::graphs(arguments, data_type),
        "bnorm" => Ok(vec![bnorm::graph(arguments, data_type, is_mixed)?]),
        "pool" => pool::graphs(arguments, data_type),
        "activ" => activ::graphs(arguments, data_type),
        "softmax" => softmax::graphs(arguments, data_type),
        "layernorm" => layernorm::graphs(arguments, data_type),
        "gemm" => Ok(vec![gemm::graph(arguments, data_type)?]),
        "CAInfer" => Ok(vec![fusion::graph(&[&["-J", "5"], arguments].concat(), data_type)?]),
        _ => Ok(vec![fusion::graph(arguments, data_type)?]),
    }
}
