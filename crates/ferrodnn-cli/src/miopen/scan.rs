//! Finds the commands in a log, a script or a list, among whatever else is there.

use std::borrow::Cow;
use std::iter;

/// The most bytes of a line with a command.
pub const MOST_LINE_BYTES: usize = 1 << 12;
/// What MIOpen logs before a command, as in `MIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnorm`.
pub const LOG_MARK: &str = ": Command [";
const DRIVER: &str = "MIOpenDriver";
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// A command on a line.
pub struct Call {
    /// The operation and its arguments, unless the line is too long to be read.
    pub words: Option<Vec<String>>,
    pub count: u64,
    /// Whether MIOpen itself wrote it.
    pub is_logged: bool,
}

/// The lines with their numbers. A backslash continues a line, and a carriage return, as after a progress bar, ends one.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
    let separator = if text.contains('\n') { '\n' } else { '\r' };
    let numbered = (1..).zip(text.split(separator));
    let parts = numbered.flat_map(|(number, line)| line.split('\r').map(move |part| (number, part)));
    let trimmed = parts.map(|(number, part)| (number, part.trim_start_matches('\u{feff}').trim()));
    let mut filled = trimmed.filter(|(_, part)| !part.is_empty() && !part.starts_with('#'));
    iter::from_fn(move || {
        let (number, mut line) = filled.next().map(|(number, line)| (number, Cow::from(line)))?;
        while line.ends_with(" \\")
            && let Some((_, more)) = filled.next()
        {
            line.to_mut().pop();
            line.to_mut().push_str(more);
        }
        Some((number, line))
    })
}

pub fn commands(line: &str, is_operation: fn(&str) -> bool) -> Vec<Call> {
    let line = &*console::strip_ansi_codes(line);
    let mut words = line.split_whitespace();
    let count = words.next().and_then(|word| word.parse::<u64>().ok());
    let first = if count.is_some() { words.next() } else { line.split_whitespace().next() }.unwrap_or_default();
    let starts_as_command = first.contains("MIOpen") || is_operation(first.trim_matches(QUOTES));
    let count = count.filter(|_| starts_as_command).unwrap_or(1);

    // Other output may have come first on the line of a logged command.
    let is_logged = line.contains(LOG_MARK) && line.contains("MIOpen");
    let line = line.find(LOG_MARK).filter(|_| is_logged).map_or(line, |at| &line[at..]);
    if line.len() > MOST_LINE_BYTES {
        let has_command = line.contains(DRIVER) || is_operation(first);
        return Vec::from_iter(has_command.then_some(Call { words: None, count, is_logged }));
    }
    let line = line.replace('\\', "");
    let phrases = phrases(&line);
    let commands = phrases.iter().filter_map(|phrase| command(phrase, is_operation, is_logged));
    commands.map(|words| Call { words: Some(words), count, is_logged }).collect()
}

/// The words before any comment, in runs that end at the quotes around several words and at a shell's operators.
fn phrases(line: &str) -> Vec<Vec<&str>> {
    let (mut phrases, mut is_after_quote) = (vec![Vec::new()], false);
    for word in line.split_whitespace().take_while(|word| !word.starts_with('#')) {
        if word.starts_with(['|', '&', '>']) || word.starts_with("1>") || word.starts_with("2>") {
            phrases.push(Vec::new());
            continue;
        }
        let mut pieces = Vec::from_iter(word.trim_end_matches(';').split(QUOTES));
        if let [before, quoted, after] = pieces[..]
            && !before.chars().chain(after.chars()).any(char::is_alphanumeric)
        {
            pieces = vec![quoted];
        }
        for (at, piece) in pieces.into_iter().enumerate() {
            is_after_quote |= at > 0;
            if piece.is_empty() {
                continue;
            }
            // A flag belongs to the command before it, whatever is quoted.
            if std::mem::take(&mut is_after_quote) && !is_flag(piece) {
                phrases.push(Vec::new());
            }
            phrases.last_mut().into_iter().for_each(|phrase| phrase.push(piece));
        }
        if word.ends_with(';') {
            phrases.push(Vec::new());
        }
    }
    phrases
}

/// The words from the operation on, if a phrase is meant as a command, whether or not we know its operation.
fn command(phrase: &[&str], is_operation: fn(&str) -> bool, is_logged: bool) -> Option<Vec<String>> {
    let owned = |words: &[&str]| Vec::from_iter(words.iter().map(|&word| word.to_owned()));
    let is_driver = |word: &&str| word.trim_end_matches(':').trim_end_matches(".exe").ends_with(DRIVER);
    if let Some(at) = phrase.iter().position(is_driver) {
        let rest = &phrase[at + 1..];
        let is_command = match rest {
            _ if is_logged => true,
            [] | ["-h" | "--help" | "--version", ..] => false,
            [_] => true,
            [first, second, ..] => is_operation(first) || is_flag(first) || is_flag(second),
        };
        return is_command.then(|| owned(rest));
    }
    let is_count = |word: &&str| word.parse::<u64>().is_ok();
    let (before, arguments) = phrase.split_at(phrase.iter().position(|word| is_flag(word)).unwrap_or(phrase.len()));
    let (last, prefix) = before.split_last()?;
    let operation = last.rsplit([',', ';', '=', ':']).next()?;
    let is_first = prefix.iter().all(|word| is_count(word) || word.starts_with('$'));
    let is_command = if is_operation(operation) {
        is_first || !arguments.is_empty()
    } else {
        // Other programs are seldom called with nothing but flags, most of which have numbers.
        let is_name = !operation.is_empty() && operation.chars().all(|c| c.is_ascii_alphanumeric());
        let are_pairs = arguments.chunks(2).all(|pair| pair.len() == 2 && is_flag(pair[0]));
        let numbers = arguments.iter().filter(|word| word.parse::<f64>().is_ok()).count();
        is_first && is_name && are_pairs && 4 * numbers > arguments.len()
    };
    is_command.then(|| owned(&[&[operation], arguments].concat()))
}

/// Also with the dash that a word processor makes, so that such a command is refused and not passed over.
fn is_flag(word: &str) -> bool {
    let name = word.trim_start_matches(['-', '–', '—']);
    name.len() < word.len() && name.starts_with(|c: char| c.is_ascii_alphabetic() || "!@#$%^&_".contains(c))
}
