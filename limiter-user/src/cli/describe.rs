//! A policy in words.

use std::io::{self, Write};

use limiter_common::table::Slot;

use super::text::{self, field};
use crate::policy::{Policy, Prefix};

pub fn policy(out: &mut dyn Write, policy: &Policy) -> io::Result<()> {
    for limit in policy.rules.iter().flat_map(|rule| &rule.limits) {
        field(out, "limit", limit)?;
    }
    field(
        out,
        "source",
        format!("an IPv4 /{} or an IPv6 /{}", policy.ipv4_prefix, policy.ipv6_prefix),
    )?;
    field(out, "allowed", prefixes(&policy.allow))?;
    if policy.dry_run {
        field(out, "dry run", "drops are counted, and nothing is dropped")?;
    }
    Ok(())
}

pub fn table_size(slots: u32) -> String {
    let memory = text::bytes(u64::from(slots) * size_of::<Slot>() as u64);
    format!("room for {} sources, in {memory}", text::count(slots.into()))
}

fn prefixes(list: &[Prefix]) -> String {
    const SHOWN: usize = 8;
    let shown = list.iter().take(SHOWN).map(Prefix::to_string).collect::<Vec<_>>().join(", ");
    match list.len() {
        0 => "nobody".into(),
        1..=SHOWN => shown,
        all => format!("{shown} and {} more", text::count((all - SHOWN) as u64)),
    }
}
