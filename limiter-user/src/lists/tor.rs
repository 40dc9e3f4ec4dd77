//! Tor's `exit-addresses`: a few lines for each relay, and one for each address that it exits from.

use super::{
    lines,
    rows::{Fault, Rows},
    spelling::word,
};

pub fn starts(line: &str) -> bool {
    ["ExitNode ", "ExitAddress ", "@type tordnsel"].iter().any(|start| line.starts_with(start))
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut relay_without_address = None;
    for (text, line) in lines::content(text) {
        match text.split_whitespace().take(5).collect::<Vec<_>>()[..] {
            ["ExitNode", _] => relay_without_address = Some(line),
            ["ExitAddress", address, _date, _time] => {
                relay_without_address = None;
                rows.add(line, rows.picker.picks_all(), |add| word(address, add))?;
            }
            ["Published" | "LastStatus" | "Downloaded" | "@type", _, _] => {}
            _ => {
                let cause = "this is not a whole line of Tor's exit addresses";
                return Err(Fault::new(line, cause, "download the list again"));
            }
        }
    }
    relay_without_address
        .map_or(Ok(()), |line| Err(Fault::cut_short(line, "this relay has no address")))
}
