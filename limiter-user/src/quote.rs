//! Users' text, made safe and short for a message.

use std::{fmt::Display, path::Path};

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// The start of a line of someone's file, safe for a terminal.
pub fn excerpt(line: &str) -> String {
    printable(&line.trim().chars().take(100).collect::<String>())
}

pub fn printable(text: &str) -> String {
    text.replace('\t', " ").replace(char::is_control, "\u{fffd}")
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[impl Display], separator: &str) -> String {
    const SHOWN: usize = 5;
    let shown =
        items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(separator);
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown}{separator}{more} more"),
    }
}
