//! One line of an address list, in the spellings that public feeds use.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets, ipv4_mask_to_prefix};
use serde_json::{Map, Value};

use super::Prefix;
use crate::problem::Problem;

/// What headings and JSON objects call the address, in lower case and without punctuation.
const ADDRESS_NAMES: &[&str] = &[
    "cidr",
    "prefix",
    "ipprefix",
    "ipv4prefix",
    "ipv6prefix",
    "network",
    "subnet",
    "ip",
    "ips",
    "ipv4",
    "ipv6",
    "address",
    "addresses",
    "ipaddress",
    "srcip",
    "dstip",
];
const RANGE_START_NAMES: &[&str] = &["start", "startip", "ipstart", "first", "firstip", "from"];

const SPELLINGS: &str = "write one entry a line, such as 192.0.2.7, 192.0.2.0/24 or 192.0.2.0-192.0.2.9, and start comments with #";

type Add<'a> = &'a mut dyn FnMut(Prefix);

#[derive(Default)]
pub struct LineReader {
    has_seen_content: bool,
    heading: Option<Heading>,
}

#[derive(Clone, Copy)]
struct Heading {
    column: usize,
    starts_a_range: bool,
}

impl LineReader {
    pub fn read(&mut self, line: &str, add: Add) -> Result<(), Problem> {
        // Joining files leaves their byte-order marks in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.starts_with('{') {
            return json(line, add);
        }
        let content = without_comment(line);
        if let Some(prefix) = Prefix::parse(content) {
            self.has_seen_content = true;
            add(prefix);
            return Ok(());
        }
        let columns = columns(content);
        if columns.iter().all(|column| column.is_empty()) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_seen_content, true)
            && let Some(heading) = Heading::of(&columns)
        {
            self.heading = Some(heading);
            return Ok(());
        }
        match self.heading {
            // The heading says what the other columns are not.
            Some(Heading { column, starts_a_range: false }) => {
                entry(&words(columns.get(column..=column).unwrap_or_default()), add)
            }
            Some(Heading { column, starts_a_range: true }) => match columns.get(column..) {
                Some([first, last, ..]) => range(first, last, add),
                _ => Err(unreadable()),
            },
            None => entry(&words(&columns), add),
        }
    }
}

impl Heading {
    fn of(columns: &[&str]) -> Option<Self> {
        if columns.iter().any(|column| column.split(' ').any(looks_like_an_address)) {
            return None;
        }
        let find = |names| columns.iter().position(|column| is_named(column, names));
        let is_range = |column: &usize| columns.len() > column + 1;
        match find(RANGE_START_NAMES).filter(is_range) {
            Some(column) => Some(Self { column, starts_a_range: true }),
            None => find(ADDRESS_NAMES).map(|column| Self { column, starts_a_range: false }),
        }
    }
}

fn is_named(label: &str, names: &[&str]) -> bool {
    names.contains(&&*label.to_lowercase().replace([' ', '_', '-'], ""))
}

fn without_comment(line: &str) -> &str {
    // A semicolon straight after text separates columns, as spreadsheets write them.
    let semicolon = line
        .match_indices(';')
        .map(|(at, _)| at)
        .find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
    let start = [line.find('#'), line.find("//"), semicolon].into_iter().flatten().min();
    line[..start.unwrap_or(line.len())].trim_end()
}

fn columns(content: &str) -> Vec<&str> {
    content.split([',', ';', '\t']).map(|column| column.trim().trim_matches('"')).collect()
}

fn words<'a>(columns: &[&'a str]) -> Vec<&'a str> {
    columns.iter().flat_map(|column| column.split_whitespace()).collect()
}

fn json(line: &str, add: Add) -> Result<(), Problem> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|_| {
        Problem::new("this is not a whole JSON object", "put each object on one line")
    })?;
    let mut addresses = object.iter().filter(|(key, _)| is_named(key, ADDRESS_NAMES));
    match (addresses.next(), addresses.next()) {
        (Some((_, Value::String(text))), None) => entry(&words(&[text]), add),
        (None, _) if object.get("type").is_some_and(|kind| kind == "metadata") => Ok(()),
        _ => Err(Problem::new(
            "this object does not hold exactly one address",
            "give it one key such as \"cidr\" or \"ip\"",
        )),
    }
}

/// Reads an entry, after which there may be notes.
fn entry(words: &[&str], add: Add) -> Result<(), Problem> {
    let notes = match *words {
        [first, "-", last, ref notes @ ..] => range(first, last, add).map(|()| notes)?,
        [first, second, ref notes @ ..]
            if let (Some(start), Some(end)) = (address(first), address(second)) =>
        {
            add(block(start, end, notes.first().copied())?);
            notes
        }
        [first, ref notes @ ..] if let Some((start, end)) = first.split_once('-') => {
            range(start, end, add).map(|()| notes)?
        }
        [first, ref notes @ ..] => {
            add(lone_prefix(first, notes.first().copied())?);
            notes
        }
        [] => return Err(unreadable()),
    };
    let continues = notes.first().is_some_and(|note| note.starts_with(['/', '-', '\u{2013}']));
    if continues || notes.iter().any(|note| looks_like_an_address(note)) {
        return Err(Problem::new("there seems to be more than one entry here", SPELLINGS));
    }
    Ok(())
}

fn lone_prefix(word: &str, next: Option<&str>) -> Result<Prefix, Problem> {
    if let Some((network, suffix)) = word.split_once('/') {
        let length = suffix.parse().ok().or_else(|| mask_length(address(suffix)?));
        let prefix = || Prefix::new(address(network)?, length?);
        return Prefix::parse(word).or_else(prefix).ok_or_else(unreadable);
    }
    let address = address(word)
        .or_else(|| Some(word.parse::<SocketAddr>().ok()?.ip()))
        .ok_or_else(unreadable)?;
    let alone = Prefix::from(address.to_canonical());
    // Feeds put a count of sightings here, and people a prefix length.
    match next.and_then(|next| Prefix::new(address, next.parse().ok()?)) {
        Some(network) if network.first() == alone.first() && network != alone => Err(Problem::new(
            format!("this could be the address {alone} or the network {network}"),
            format!("write {network}, or put # after the address"),
        )),
        _ => Ok(alone),
    }
}

/// Two addresses side by side: a network and its mask, or a block's ends followed by its length.
fn block(start: IpAddr, end: IpAddr, length: Option<&str>) -> Result<Prefix, Problem> {
    let by_length = length.and_then(|length| Prefix::new(start, length.parse().ok()?));
    let spans = |prefix: &Prefix| {
        prefix.first() == Prefix::from(start).first() && prefix.end() == Prefix::from(end).end()
    };
    let by_mask =
        || Prefix::new(start, mask_length(end).filter(|length| *length >= 8 && start.is_ipv4())?);
    by_length.filter(spans).or_else(by_mask).ok_or_else(|| {
        Problem::new(
            "this could be two addresses or a range",
            format!("write {start}-{end}, or put them on two lines"),
        )
    })
}

fn range(first: &str, last: &str, add: Add) -> Result<(), Problem> {
    let subnets: IpSubnets =
        match Option::zip(address(first), address(last)).ok_or_else(unreadable)? {
            (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
                Ipv4Subnets::new(first, last, 0).into()
            }
            (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
                Ipv6Subnets::new(first, last, 0).into()
            }
            _ => {
                return Err(Problem::new(
                    "this range runs backwards or mixes IPv4 and IPv6",
                    "put its lowest address first",
                ));
            }
        };
    subnets.filter_map(|net| Prefix::new(net.addr(), net.prefix_len())).for_each(add);
    Ok(())
}

/// Feeds that pad every part to three digits mean decimal. Any other leading zero could be octal.
fn address(word: &str) -> Option<IpAddr> {
    word.parse().ok().or_else(|| {
        let parts = word
            .split('.')
            .map(|part| part.parse().ok().filter(|_| part.len() == 3 && !part.starts_with('+')));
        let octets: [u8; 4] = parts.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Ipv4Addr::from(octets).into())
    })
}

/// An all-zero mask is not taken for /0: in a wildcard mask it means one host.
fn mask_length(mask: IpAddr) -> Option<u8> {
    let IpAddr::V4(mask) = mask else { return None };
    ipv4_mask_to_prefix(mask).ok().filter(|length| *length > 0)
}

fn looks_like_an_address(word: &str) -> bool {
    word.split(['/', '-']).next().and_then(address).is_some()
}

fn unreadable() -> Problem {
    Problem::new("this is not an address, a prefix or a range", SPELLINGS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, Problem> {
        let (mut reader, mut found) = (LineReader::default(), Vec::new());
        text.lines()
            .try_for_each(|line| reader.read(line, &mut |prefix| found.push(prefix.to_string())))?;
        Ok(found.join(" "))
    }

    #[test]
    fn the_spellings_of_public_feeds_are_understood() {
        for text in [
            "192.0.2.0/24",
            "\u{feff}  192.0.2.77/24  ",
            "; Expires: never\n\n192.0.2.0/24 ; SBL1",
            "192.0.2.0/24;SBL1",
            "# netset\n192.0.2.0/24   # the block\n// more",
            "192.0.2.0 - 192.0.2.255",
            "192.0.2.0-192.0.2.255 , 000 , some network",
            "192.0.2.0/255.255.255.0",
            "192.0.2.0 255.255.255.0",
            "192.0.2.0\t192.0.2.255\t24\t900\tEXAMPLE-AS\tZZ\tabuse@example.com",
            "192.0.2.0;192.0.2.255;24",
            "Start\tEnd\tNetblock\n192.000.002.000\t192.000.002.255\t24",
            "start_ip,end_ip\n192.0.2.0,192.0.2.255",
            "\"first_seen\",\"dst_ip\",\"port\"\n\"2024-01-01 10:00:00\",\"192.0.2.0/24\",\"443\"\n,,",
            "IP Address\n192.0.2.0/24",
            "::ffff:192.0.2.0/120",
            "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\n{\"type\":\"metadata\",\"records\":1}",
        ] {
            assert_eq!(
                read(text).map_err(|problem| problem.cause),
                Ok("192.0.2.0/24".into()),
                "{text}"
            );
        }
    }

    #[test]
    fn an_address_may_have_a_count_a_port_or_notes() {
        for text in [
            "192.0.2.7\t9",
            "192.0.2.7:8080",
            "192.0.2.7#4#2#Scanner",
            "192.0.2.7,botnet,2024-01-01 10:00",
        ] {
            assert_eq!(read(text).unwrap(), "192.0.2.7", "{text}");
        }
    }

    #[test]
    fn a_range_covers_exactly_its_addresses() {
        assert_eq!(read("192.0.2.1-192.0.2.4").unwrap(), "192.0.2.1 192.0.2.2/31 192.0.2.4");
        assert_eq!(read("2001:db8::-2001:DB8::2").unwrap(), "2001:db8::/127 2001:db8::2");
    }

    #[test]
    fn nothing_doubtful_is_skipped_or_guessed() {
        for text in [
            "<html>",
            "192.0.2.7\nip",
            "example.com",
            "0.0.0.0 example.com 192.0.2.1",
            "192.0.2",
            "192.0.2.*",
            "010.0.2.1",
            "192.0.2.0/33",
            "192.0.2.0/0.0.0.255",
            "192.0.2.0 /24",
            "192.0.2.0 24",
            "192.0.2.1-9",
            "192.0.2.9-192.0.2.1",
            "192.0.2.1 - 2001:db8::1",
            "192.0.2.1 192.0.2.9",
            "192.0.2.1 to 192.0.2.9",
            "192.0.2.0/25, 192.0.2.128/25",
            "192.0.2.0\t192.0.2.255\t25",
            "{\"cidr\":\"192.0.2.0/24\"",
            "{\"asn\":64496}",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
