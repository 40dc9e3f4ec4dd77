//! PeerGuardian's P2P lists: `Some label:192.0.2.0-192.0.2.255`.

use super::{
    lines,
    rows::{Fault, Rows},
    spelling::{address, range, resembles_an_address},
};
use crate::problem::Problem;

/// A label may be an address, and the note of a plain entry may end in a range. So several lines decide.
pub fn starts(text: &str) -> bool {
    let has_a_range = |line: &&str| {
        ends(line).is_some_and(|(first, last)| address(first).and(address(last)).is_some())
    };
    let top = lines::content(text).map(|(line, _)| line).take(20);
    top.take_while(has_a_range).any(|line| !resembles_an_address(line))
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let unlike = || {
        Problem::new("this is not a line of a P2P list", "write it as label:192.0.2.0-192.0.2.9")
    };
    lines::content(text).try_for_each(|(text, line)| {
        rows.add(line, rows.picker.picks_all(), |add| {
            let (first, last) = ends(text).ok_or_else(unlike)?;
            range(first, last, add)
        })
    })
}

/// A label may hold colons, and the range cannot: the layout has only IPv4.
fn ends(line: &str) -> Option<(&str, &str)> {
    let (first, last) = line.rsplit_once(':')?.1.split_once('-')?;
    Some((first.trim(), last.trim()))
}
