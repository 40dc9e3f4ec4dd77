//! The ways in which feeds spell an address, a prefix or a range.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets, ipv4_mask_to_prefix};

use super::prefix::Prefix;
use crate::problem::Problem;

const SPELLINGS: &str = "write one entry a line, such as 192.0.2.7, 192.0.2.0/24 or 192.0.2.0-192.0.2.9, and start comments with #";

pub type Add<'a> = &'a mut dyn FnMut(Prefix);

/// Reads an entry, after which there may be notes.
pub fn entry(words: &[&str], add: Add) -> Result<(), Problem> {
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

/// The same, from one text.
pub fn phrase(text: &str, add: Add) -> Result<(), Problem> {
    entry(&text.split_whitespace().collect::<Vec<_>>(), add)
}

/// An entry with no spaces and no notes.
pub fn word(text: &str, add: Add) -> Result<(), Problem> {
    entry(&[text], add)
}

fn lone_prefix(word: &str, next: Option<&str>) -> Result<Prefix, Problem> {
    if let Some((network, suffix)) = word.split_once('/') {
        let length = suffix.parse().ok().or_else(|| mask_length(address(suffix)?));
        let prefix = || Prefix::new(address(network)?, length?);
        let prefix = Prefix::parse(word).or_else(prefix).ok_or_else(unreadable)?;
        return refuse_cut_length(network, prefix);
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

/// A download that stops inside `45.9.148.0/24` leaves `/2`, which is a quarter of IPv4.
fn refuse_cut_length(network: &str, prefix: Prefix) -> Result<Prefix, Problem> {
    let longest = if prefix.address().is_ipv4() { 32 } else { 128 };
    let may_lack_a_digit = (1..=longest / 10).contains(&prefix.length());
    if may_lack_a_digit
        && address(network).is_some_and(|start| start.to_canonical() != prefix.address())
    {
        return Err(Problem::new(
            format!("this seems to be cut short, and would cover all of {prefix}"),
            format!("download it again, or write {prefix} if you mean that"),
        ));
    }
    Ok(prefix)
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

pub fn range(first: &str, last: &str, add: Add) -> Result<(), Problem> {
    let (first, last) = Option::zip(address(first), address(last)).ok_or_else(unreadable)?;
    between(first, last, add)
}

pub fn between(first: IpAddr, last: IpAddr, add: Add) -> Result<(), Problem> {
    let subnets: IpSubnets = match (first, last) {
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
pub fn address(word: &str) -> Option<IpAddr> {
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

pub fn looks_like_an_address(word: &str) -> bool {
    word.split(['/', '-']).next().and_then(address).is_some()
}

/// Also true of a mistyped address, which must be reported and not passed over as a note.
pub fn resembles_an_address(text: &str) -> bool {
    let start = text.trim_start().split(['/', '-', ' ']).next().unwrap_or_default();
    let before_port = start.split(':').next().unwrap_or_default();
    let is_dotted = before_port.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && before_port.matches('.').count() == 3;
    let has_colons = start.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(&byte))
        && (start.contains("::") || start.matches(':').count() == 7);
    is_dotted || has_colons
}

pub fn not_only_addresses() -> Problem {
    Problem::new(
        "this set matches by more than an address, and the address alone would cover too much",
        "pick the other sets with where = { set = \"...\" }",
    )
}

pub fn unreadable() -> Problem {
    Problem::new("this is not an address, a prefix or a range", SPELLINGS)
}
