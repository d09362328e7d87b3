//! Prints the output of commands, with control characters made visible so that no user's text can
//! drive the terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;
use wardkey_evidence::visible;

/// Whether a command prints JSON or text for people.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) json: bool,
}

impl Output {
    /// Prints `value` for a script, or else what `for_people` makes of it.
    pub(super) fn show<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&if self.json {
            serde_json::to_string(value)?
        } else {
            for_people(value)
        })
    }
}

/// Prints text whose line breaks are the program's own.
pub(super) fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    for line in text.lines() {
        writeln!(out, "{}", visible(line))?;
    }
    Ok(())
}

/// Formats rows as columns under a header, or returns `if_empty` if there is no row.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        if_empty.to_owned()
    } else {
        columns([header.map(str::to_owned)].into_iter().chain(rows))
    }
}

/// Formats one page of a list of `things`, and says how to get the `next`.
pub(super) fn page<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    things: &str,
    next: Option<impl std::fmt::Display>,
) -> String {
    match next {
        Some(next) => {
            let table = table(
                header,
                rows,
                &format!("None of the latest {things} matches."),
            );
            format!("{table}\nFor older ones, add --before {next}")
        }
        None => table(header, rows, &format!("There are no such {things}.")),
    }
}

/// Formats one name and value on each line, and leaves out the values that are absent.
pub(super) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    // A table is not used, since it would pad every line to the width of the longest value.
    let lines = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name:<11}{}\n", visible(&value?))));
    lines.collect()
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.map(|row| row.map(|cell| visible(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
