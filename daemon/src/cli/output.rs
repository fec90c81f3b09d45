//! Printing for people and for pipes: colour only on a terminal, silence when the reader has gone, and
//! nothing from a server that a terminal would act on.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use serde::Serialize;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints a line, whose styles are dropped unless stdout is a terminal.
pub fn line(text: impl Display) {
    settle(writeln!(anstream::stdout().lock(), "{text}"));
}

/// Prints bytes exactly as they are.
pub fn raw(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    settle(stdout.write_all(bytes).and_then(|()| stdout.flush()));
}

/// Prints a server's text as a line: exactly for a pipe, and made harmless for a terminal.
pub fn data(text: &str) {
    let text = if io::stdout().is_terminal() { printable_lines(text).into() } else { Cow::from(text) };
    raw(text.as_bytes());
    raw(if text.ends_with('\n') { b"" } else { b"\n" });
}

/// A line of a unified diff, in its colour.
pub fn diff_line(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        _ => DIM,
    };
    styled(style, printable_lines(line))
}

pub fn json(value: &impl Serialize) {
    raw((serde_json::to_string_pretty(value).expect("the value has only string keys") + "\n").as_bytes());
}

/// Ends the process if its output can no longer be written: quietly where the reader has had enough.
pub fn settle(written: io::Result<()>) {
    match written {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            complain(&format!("cannot write the output: {error}"));
            std::process::exit(1);
        }
    }
}

/// Prints an error on stderr.
pub fn complain(text: &str) {
    let _ = writeln!(anstream::stderr(), "{} {}", styled(BAD, "weir:"), printable_lines(text));
}

/// Text from a user or a server, on one line, with every character that a terminal acts on spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let spelt = |character: char| {
        if is_active(character) { character.escape_default().to_string() } else { character.to_string() }
    };
    text.chars().map(spelt).collect()
}

/// As [`printable`], but lines and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// Prints aligned columns. A heading that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut all = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    all.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    let widths: [usize; N] =
        std::array::from_fn(|column| all.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for (index, row) in all.iter().enumerate() {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            let padding = " ".repeat(width - cell.chars().count());
            if heading.starts_with('>') { padding + cell } else { format!("{cell}{padding}") }
        });
        let text = cells.collect::<Vec<_>>().join("  ");
        line(styled(if index == 0 { BOLD } else { Style::new() }, text.trim_end()));
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

/// Shows that `work` is under way, where stderr is a terminal.
pub async fn with_progress<T>(label: &str, work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message(printable(label).into_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}
