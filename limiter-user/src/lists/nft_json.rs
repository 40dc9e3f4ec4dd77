//! The named sets in what `nft -j` prints. Its rules hold addresses too, which are no entries.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    lines::LineFinder,
    rows::{Fault, Rows},
    spelling::{Add, not_only_addresses, range, unreadable, word},
};
use crate::problem::Problem;

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, alias = "element")]
    set: Option<Set<'a>>,
    #[serde(borrow, alias = "create")]
    add: Option<Box<Item<'a>>>,
}

#[derive(Deserialize)]
struct Set<'a> {
    name: String,
    #[serde(default)]
    table: String,
    #[serde(default, rename = "type")]
    kind: Value,
    #[serde(borrow, default)]
    elem: Vec<&'a RawValue>,
}

/// `items` is the value of the key `nftables`.
pub fn read(items: &str, lines: &mut LineFinder, rows: &mut Rows) -> Result<(), Fault> {
    let items: Vec<Item> = serde_json::from_str(items).map_err(|error| {
        let line = lines.line_of(items) + error.line().saturating_sub(1) as u32;
        Fault::new(line, "this is not what `nft -j` prints", "use `nft -j list set`")
    })?;
    for set in items.into_iter().filter_map(|item| item.set.or(item.add.and_then(|add| add.set))) {
        let kind = set.kind.to_string();
        let has_addresses =
            set.kind.is_null() || kind.contains("ipv4_addr") || kind.contains("ipv6_addr");
        let fields = [("set", &set.name), ("table", &set.table)];
        if has_addresses && rows.picker.matches(fields).is_picked() {
            for text in set.elem.iter().map(|raw| raw.get()) {
                rows.add(lines.line_of(text), true, |add| {
                    element(&serde_json::from_str(text).map_err(|_| unreadable())?, add)
                })?;
            }
        }
    }
    Ok(())
}

fn element(value: &Value, add: Add) -> Result<(), Problem> {
    // An element with a timeout or a comment is wrapped.
    let value = value.pointer("/elem/val").unwrap_or(value);
    let prefix = &value["prefix"];
    let ends = &value["range"];
    if let Some(text) = value.as_str() {
        word(text, add)
    } else if let Some(address) = prefix["addr"].as_str() {
        word(&format!("{address}/{}", prefix["len"]), add)
    } else if let (Some(first), Some(last)) = (ends[0].as_str(), ends[1].as_str()) {
        range(first, last, add)
    } else {
        Err(not_only_addresses())
    }
}
