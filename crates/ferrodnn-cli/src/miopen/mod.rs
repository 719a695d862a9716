//! MIOpenDriver's `conv` and `bnorm` command lines, in which the shapes of real models circulate.
//!
//! A line gives the very problem that the driver would run, or an error.

mod bnorm;
mod conv;
mod flags;

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::{DataType, Graph};

/// The most commands in one file, and the most bytes of one.
const MOST_LINES: usize = 1 << 16;
const MOST_LINE_BYTES: usize = 1 << 12;

/// Whether this is meant as a command, and not as the name of a file.
pub fn is_command(text: &str) -> bool {
    let words = command_words(text);
    words.len() > 1 && words[0].starts_with(|c: char| c.is_ascii_alphabetic()) && words[1].starts_with('-')
}

/// The graphs of every line that is neither blank nor a comment.
pub fn read(text: &str) -> Result<Vec<Graph>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    ensure!(lines.clone().count() <= MOST_LINES, "it has more than {MOST_LINES} commands");
    let mut graphs = Vec::new();
    for (number, line) in lines {
        graphs.extend(read_line(line).with_context(|| format!("line {number}"))?);
    }
    ensure!(!graphs.is_empty(), "it holds neither a graph nor a MIOpenDriver command");
    Ok(graphs)
}

/// The words after a count, the driver's path, or whatever MIOpen's log puts before that, up to a comment.
fn command_words(line: &str) -> Vec<&str> {
    let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let after_count = words.first().is_some_and(|word| word.parse::<u64>().is_ok()).into();
    let start = words.iter().position(|word| word.ends_with("MIOpenDriver")).map_or(after_count, |at| at + 1);
    words[start..].to_vec()
}

fn read_line(line: &str) -> Result<Vec<Graph>> {
    use DataType::{BFloat16, Float, Half};
    ensure!(line.len() <= MOST_LINE_BYTES, "it is longer than the limit of {MOST_LINE_BYTES} bytes");
    let words = command_words(line);
    let (operation, arguments) = words.split_first().context("there is no operation")?;
    let batchnorm = |x, parameters, gradients| bnorm::graph(arguments, bnorm::Types { x, parameters, gradients });
    let mut graphs = match &*operation.to_ascii_lowercase() {
        "conv" | "convfp32" => conv::graphs(arguments, Float)?,
        "convfp16" => conv::graphs(arguments, Half)?,
        "convbfp16" => conv::graphs(arguments, BFloat16)?,
        "bnorm" => vec![batchnorm(Float, Float, Float)?],
        "bnormfp16" => vec![batchnorm(Half, Float, Half)?],
        "bnormbfp16" => vec![batchnorm(BFloat16, Float, BFloat16)?],
        "bnormfp16fp32" => vec![batchnorm(Half, Half, Float)?],
        "bnormbfp16fp32" => vec![batchnorm(BFloat16, BFloat16, Float)?],
        _ => bail!("{operation:.40?} starts neither a JSON graph nor a MIOpenDriver conv or bnorm command"),
    };
    let (command, is_alone) = (words.join(" "), graphs.len() == 1);
    for graph in &mut graphs {
        graph.name = if is_alone { command.clone() } else { format!("{command} ({})", graph.name) };
        graph.validate()?;
    }
    Ok(graphs)
}
