//! MaxMind's databases, whose format DB-IP and IPinfo use too.

use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use maxminddb::{MaxMindDbError, Reader, WithinOptions};
use serde_json::Value;

use super::{geolocation::covers_the_world, rows::Rows, spelling::between};
use crate::{problem::Problem, quote::excerpt};

/// The metadata starts with this, within so many bytes of the end.
const MARKER: &[u8] = b"\xab\xcd\xefMaxMind.com";
const MOST_METADATA: usize = 128 << 10;

/// A database has no lines.
const NO_LINE: u32 = 0;

pub fn is_one(bytes: &[u8]) -> bool {
    let end = &bytes[bytes.len().saturating_sub(MOST_METADATA)..];
    end.windows(MARKER.len()).any(|window| window == MARKER)
}

pub fn read(bytes: &[u8], rows: &mut Rows) -> Result<(), Problem> {
    if rows.picker.picks_all() {
        return Err(covers_the_world("geolocation", "country"));
    }
    let database = Reader::from_source(bytes).map_err(damaged)?;
    // A tree has one leaf more than nodes. More than that is a loop.
    let most_networks = database.metadata().node_count as usize + 1;
    let options = WithinOptions::default().include_networks_without_data();
    let mut picked_records = HashMap::default();
    let mut run: Option<(IpAddr, IpAddr)> = None;
    for (count, found) in database.networks(options).map_err(damaged)?.enumerate() {
        if count > most_networks {
            return Err(damaged(MaxMindDbError::invalid_database("its tree has a loop")));
        }
        let found = found.map_err(damaged)?;
        let Some(offset) = found.offset() else { continue };
        let is_picked = match picked_records.get(&offset) {
            Some(is_picked) => *is_picked,
            None => {
                let record = found.decode::<Value>().map_err(damaged)?.unwrap_or_default();
                *picked_records.entry(offset).or_insert(is_picked(&record, rows))
            }
        };
        if !is_picked {
            continue;
        }
        let network = found.network().map_err(damaged)?;
        let Ok(network) = IpNet::new(network.ip(), network.prefix()) else { continue };
        // A database of cities cuts a country into millions of neighbouring networks.
        match &mut run {
            Some((_, last)) if follows(*last, network.network()) => *last = network.broadcast(),
            _ => add(run.replace((network.network(), network.broadcast())), rows)?,
        }
    }
    add(run, rows)
}

fn add(run: Option<(IpAddr, IpAddr)>, rows: &mut Rows) -> Result<(), Problem> {
    let Some((first, last)) = run else { return Ok(()) };
    rows.add(NO_LINE, true, |add| between(first, last, add)).map_err(|fault| fault.problem)
}

fn follows(last: IpAddr, next: IpAddr) -> bool {
    match (last, next) {
        (IpAddr::V4(last), IpAddr::V4(next)) => last.to_bits().checked_add(1) == Some(next.into()),
        (IpAddr::V6(last), IpAddr::V6(next)) => last.to_bits().checked_add(1) == Some(next.into()),
        _ => false,
    }
}

fn is_picked(record: &Value, rows: &mut Rows) -> bool {
    let mut fields = Vec::new();
    for (name, value) in record.as_object().into_iter().flatten() {
        collect_fields(name, value, &mut fields);
    }
    rows.picker.matches(fields).is_picked()
}

/// A place is known by its code and by its English name. The other members of a map are fields themselves.
fn collect_fields<'a>(name: &'a str, value: &'a Value, fields: &mut Vec<(&'a str, String)>) {
    match value {
        Value::String(text) => fields.push((name, text.clone())),
        Value::Array(items) => items.iter().for_each(|item| collect_fields(name, item, fields)),
        Value::Object(members) => {
            for (key, member) in members {
                match key.as_str() {
                    "iso_code" | "code" => collect_fields(name, member, fields),
                    "names" => collect_fields(name, &member["en"], fields),
                    // Where its provider is registered is not where a network is.
                    _ if name.ends_with("_country") => {}
                    _ => collect_fields(key, member, fields),
                }
            }
        }
        Value::Null => {}
        scalar => fields.push((name, scalar.to_string())),
    }
}

fn damaged(error: MaxMindDbError) -> Problem {
    let cause = excerpt(&error.to_string());
    Problem::new(format!("this MaxMind database is damaged: {cause}"), "download it again")
}
