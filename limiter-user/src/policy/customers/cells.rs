//! Names and rates, as a row of customers or of nodes has them.

use super::heading::RateColumn;
use crate::{
    lists::table::Table,
    policy::{Rate, Unit},
    problem::Problem,
};

const LONGEST_NAME: usize = 200;

/// In bytes a second. Below it, a few packets' debt would not fit in a bucket.
const SLOWEST_PLAN: f64 = 1000.0;

/// With the heading's unit, if it has none.
pub fn spelled_rate(cell: &str, column: &RateColumn, table: &Table) -> Result<String, Problem> {
    refuse_ambiguous_point(cell, table)?;
    let is_bare = cell.ends_with(|last: char| last.is_ascii_digit());
    Ok(if is_bare { format!("{cell} {}", column.unit).trim().into() } else { cell.into() })
}

pub fn is_zero(rate: &str) -> bool {
    let unit = rate.trim_start_matches(['0', '.']);
    // With a digit in its place, what is left must be a rate.
    rate.starts_with('0')
        && !unit.starts_with(|first: char| first.is_ascii_digit())
        && format!("1{unit}").parse::<Rate>().is_ok()
}

pub fn refuse_extra_cells(table: &Table, cells: &[&str]) -> Result<(), Problem> {
    match table.has_extra_cells(cells) {
        false => Ok(()),
        true => Err(Problem::new(
            format!("this row has more than {} columns", table.width),
            "put spaces between addresses, and quote a cell that holds the delimiter",
        )),
    }
}

pub fn checked_name(cell: &str) -> Result<String, Problem> {
    let name = cell.split_whitespace().collect::<Vec<_>>().join(" ");
    // Those that reorder text could disguise the figures beside a name.
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if name.contains('\u{fffd}') {
        return Err(Problem::new("this name is not in UTF-8", "save the file as \"CSV UTF-8\""));
    }
    if name.is_empty() || name.chars().count() > LONGEST_NAME || name.contains(is_unsafe) {
        let remedy = format!("give it a name of 1 to {LONGEST_NAME} printable characters");
        return Err(Problem::new("this row has no usable name", remedy));
    }
    Ok(name)
}

/// Spreadsheets that put no commas between cells may write fifty thousand as `50.000`.
fn refuse_ambiguous_point(cell: &str, table: &Table) -> Result<(), Problem> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    match cell.split_once('.') {
        Some((whole, rest)) if table.delimiter != b',' && whole != "0" && digits(rest) == 3 => {
            let cause = format!("the point in {cell:?} could mark thousands or decimals");
            Err(Problem::new(
                cause,
                "write the rate as a whole number, with nothing between thousands",
            ))
        }
        _ => Ok(()),
    }
}

pub fn checked_rate(text: &str, what: &str) -> Result<Rate, Problem> {
    let remedy =
        format!("write one such as 50mbit or 2.5gbit, or head the column \"{what} (Mbit/s)\"");
    if text.is_empty() {
        return Err(Problem::new(format!("this row has no rate for {what}"), remedy));
    }
    if text.contains(',') {
        let cause = format!("the comma in {text:?} could mark thousands or decimals");
        return Err(Problem::new(cause, "write decimals with a point, and thousands with nothing"));
    }
    let too_low = || {
        Problem::new(
            format!("the rate {text:?} is too low for a plan"),
            "write 8kbit or more; only a customer can have 0, which suspends it",
        )
    };
    if is_zero(text) {
        return Err(too_low());
    }
    match text.parse::<Rate>()? {
        rate if rate.unit != Unit::Bytes => {
            Err(Problem::new(format!("the rate {text:?} is not in bits or bytes"), remedy))
        }
        rate if rate.per_second() < SLOWEST_PLAN => Err(too_low()),
        rate => Ok(rate),
    }
}
