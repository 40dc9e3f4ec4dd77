//! Tables and lines for people.

use std::{
    fmt::{Arguments, Display},
    io::{self, BufWriter, Write},
};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets::NOTHING};
use serde::Serialize;

pub use crate::figures::{bytes, count, count_of, duration, rate, series, short};
use crate::problem::io_kind;

pub fn field(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {name:<9}{value}")
}

/// A field of several lines, of which the first has the name.
pub fn field_lines(
    out: &mut dyn Write,
    name: &str,
    lines: impl IntoIterator<Item = impl Display>,
) -> io::Result<()> {
    let names = std::iter::once(name).chain(std::iter::repeat(""));
    names.zip(lines).try_for_each(|(name, line)| field(out, name, line))
}

/// A table of numbers. Its first column is text, and so is one with no heading.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if column.index > 0 && !header[column.index].is_empty() {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(out, "{}", table.trim_fmt())
}

/// Something that a command has found. Its JSON is what it serialises to.
pub trait Report: Serialize + Sized {
    fn print(&self, out: &mut dyn Write) -> Result<()>;

    fn show(&self, out: &mut dyn Write, as_json: bool) -> Result<()> {
        if as_json { json(out, self) } else { self.print(out) }
    }
}

/// One object on one line.
pub fn json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(out);
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Unlike `eprintln!`, does not panic when the terminal has gone.
pub fn to_stderr(line: Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn warn(warning: impl Display) {
    to_stderr(format_args!("warning: {warning}"));
}

/// Shows what a command has done. The change is in force by now, so nothing here can fail it.
pub fn report(show: impl FnOnce() -> Result<()>) -> Result<()> {
    match show() {
        Err(error) if io_kind(&error) != Some(io::ErrorKind::BrokenPipe) => {
            warn(format_args!("that is done, but cannot be shown: {error:#}"));
        }
        _ => {}
    }
    Ok(())
}

pub fn note(note: impl Display) {
    to_stderr(format_args!("note: {note}"));
}
