//! Columns of text.

/// A heading that starts with `>` is that of a column that is aligned to the right.
pub fn of<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let first = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows =
        Vec::from_iter([first].into_iter().chain(rows).map(|row| row.map(|cell| cell.replace(char::is_control, " "))));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(headings).zip(widths).map(|((cell, heading), width)| {
            let gap = " ".repeat(width - cell.chars().count());
            if heading.starts_with('>') { gap + cell } else { format!("{cell}{gap}") }
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
