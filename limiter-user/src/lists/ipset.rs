//! What `ipset save` prints: `create feed hash:net`, then `add feed 192.0.2.0/24 timeout 60`.

use std::collections::HashMap;

use super::{
    holes::Holes,
    lines,
    prefix::Prefix,
    rows::{Fault, Rows},
    spelling::{Add, not_only_addresses, word},
};
use crate::problem::Problem;

/// Of a line. No command of ipset has as many.
const MOST_WORDS: usize = 64;

#[derive(Clone, Copy)]
enum Holds {
    /// With `netmask`, each address stands for a network of that length.
    Addresses {
        netmask: Option<u8>,
    },
    AddressesAndMore,
    NoAddresses,
}

impl Holds {
    fn of(kind: &str, options: &[&str]) -> Self {
        let netmask = options.iter().skip_while(|option| **option != "netmask").nth(1);
        match (kind, netmask.map(|length| length.parse()).transpose()) {
            ("hash:mac" | "bitmap:port" | "list:set", _) => Self::NoAddresses,
            ("hash:ip" | "hash:net" | "bitmap:ip", Ok(netmask))
                if !options.contains(&"bitmask") =>
            {
                Self::Addresses { netmask }
            }
            _ => Self::AddressesAndMore,
        }
    }
}

pub fn starts(line: &str) -> bool {
    let start: Vec<_> = line.split_whitespace().take(3).collect();
    matches!(start[..], ["create" | "add", _, _] | ["flush", _])
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut sets = HashMap::new();
    let mut holes = holes_of(text)?;
    for (text, line) in lines::content(text) {
        match words(text)[..] {
            ["create", set, kind, ref options @ ..] => {
                sets.insert(set, Holds::of(kind, options));
            }
            ["flush", _] if rows.entries.is_empty() => {}
            ["add", set, member, ref options @ ..] => {
                let is_picked = rows.picker.matches([("set", set)]).is_picked();
                match sets.get(set).copied().unwrap_or(Holds::Addresses { netmask: None }) {
                    Holds::Addresses { netmask } if !options.contains(&"nomatch") => {
                        let holes = holes.get_mut(set);
                        rows.add(line, is_picked, |add| networks(member, netmask, holes, add))?;
                    }
                    Holds::AddressesAndMore if is_picked => {
                        return Err(Fault { line, problem: not_only_addresses() });
                    }
                    _ => {}
                }
            }
            _ => {
                let cause = "this line neither creates a set nor adds to one";
                return Err(Fault::new(line, cause, "use what `ipset save` prints"));
            }
        }
    }
    Ok(())
}

/// Each set's `nomatch` entries, which may come after the networks that they are cut from.
fn holes_of(text: &str) -> Result<HashMap<&str, Holes>, Fault> {
    let mut sets: HashMap<_, Vec<_>> = HashMap::new();
    for (text, line) in lines::content(text).filter(|(text, _)| text.contains("nomatch")) {
        // A member with a comma is of a set that holds more than addresses.
        if let ["add", set, member, ref options @ ..] = words(text)[..]
            && options.contains(&"nomatch")
            && !member.contains(',')
        {
            let hole = member.parse().map_err(|problem| Fault { line, problem })?;
            sets.entry(set).or_default().push(hole);
        }
    }
    Ok(sets.into_iter().map(|(set, holes)| (set, Holes::new(holes))).collect())
}

fn networks(
    member: &str,
    netmask: Option<u8>,
    mut holes: Option<&mut Holes>,
    add: Add,
) -> Result<(), Problem> {
    word(member, &mut |prefix| {
        let widened = netmask.and_then(|to| Prefix::new(prefix.address(), to.min(prefix.length())));
        let prefix = widened.unwrap_or(prefix);
        match &mut holes {
            Some(holes) => holes.cut_from(prefix, add),
            None => add(prefix),
        }
    })
}

/// Without a quoted comment, and without the flag that scripts for `ipset restore` add.
fn words(line: &str) -> Vec<&str> {
    let unquoted = line.split('"').step_by(2).flat_map(str::split_whitespace);
    unquoted.filter(|word| !matches!(*word, "-exist" | "-!")).take(MOST_WORDS).collect()
}
