//! An entry as one line for people.

use anstyle::Style;
use jiff::tz::TimeZone;

use super::Entry;
use crate::cli::output::{self, BAD, BOLD, DIM, WARNING, printable, styled};

/// The line has styles, which [`output::line`] drops off a terminal. Its gist is cut at `width` characters.
pub fn render(entry: &Entry<'_>, zone: &TimeZone, width: usize) -> String {
    let time = entry
        .time()
        .map(|time| time.to_zoned_datetime(zone.clone()).strftime("%m-%d %H:%M:%S%.3f").to_string());
    let mut parts = vec![styled(DIM, time.unwrap_or_default()), printable(&entry.server).into_owned()];
    let mut add =
        |style: Style, text: &str| parts.extend((!text.is_empty()).then(|| styled(style, printable(text))));
    match &*entry.kind {
        "request" => add(Style::new(), "→"),
        "response" => add(Style::new(), "←"),
        "stderr" => add(WARNING, "stderr"),
        "error" => add(BAD, "error"),
        other => add(DIM, other),
    }
    add(Style::new(), &entry.method);
    add(BOLD, &entry.tool);
    add(DIM, &entry.id().map(|id| format!("#{id}")).unwrap_or_default());
    if let Some(waited) = entry.duration_ms {
        add(DIM, &format!("{} {}", milliseconds(waited), output::bytes(entry.message().len() as u64)));
    }
    add(BAD, if entry.failed { "failed" } else { "" });
    add(
        WARNING,
        match &*entry.weir {
            _ if entry.is_server_side() => "[server side]",
            "changed" => "[changed by Weir]",
            "answered" => "[answered by Weir]",
            _ => "",
        },
    );
    let gist = entry.gist();
    // A stack trace or a reason is of no use in part.
    let width = if entry.is_traffic() && !entry.failed { width } else { width.saturating_mul(20) };
    match gist.char_indices().nth(width) {
        Some((cut, _)) => add(Style::new(), &format!("{}…", &gist[..cut])),
        None => add(Style::new(), &gist),
    }
    parts.join(" ")
}

pub fn milliseconds(time: f64) -> String {
    match time {
        ..1.0 => format!("{time:.2} ms"),
        ..10.0 => format!("{time:.1} ms"),
        ..1000.0 => format!("{time:.0} ms"),
        _ => format!("{:.1} s", time / 1000.0),
    }
}
