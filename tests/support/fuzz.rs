//! What must hold of each parser, whatever its input.

use std::{io::Write, net::IpAddr, sync::LazyLock};

use bytemuck::Zeroable;
use etherparse::{LaxNetSlice, LaxSlicedPacket};
use flate2::{Compression, write::GzEncoder};
use limiter_common::{
    layout::control::Control,
    parse::{
        self, Kind, Origin,
        bare::{Datagram, IPV4_START, IPV6_START, Link},
    },
};
use limiter_user::{
    lists::read_prefixes,
    offline::Engine,
    policy::{Capacity, Policy, PolicyFile, Prefix, Rate, Side},
};
use tempfile::NamedTempFile;

use crate::{
    frames::{udp, v4},
    fuzz_redis,
    scripted::{self, Pass},
};

pub type Check = fn(&[u8]);

pub const TARGETS: [(&str, Check); 7] = [
    ("frame", frame),
    ("rate", rate),
    ("list", list),
    ("customers", customers),
    ("policy", policy),
    ("batch", fuzz_redis::batch),
    ("bans", fuzz_redis::bans),
];

/// The short parser agrees with the long one, and both with another crate's.
fn frame(input: &[u8]) {
    thread_local! {
        static ENGINE: Engine = Engine::new(
            scripted::policy(
                "rule = [
                    { name = 'syn', protocol = 'tcp', syn = true, to = '192.0.2.0/24' },
                    { name = 'dns', port = 53, limit = [{ rate = '1/day', action = 'ecn' }] },
                ]",
            ),
            8,
        );
    }
    ENGINE.with(|engine| engine.send(0, &input));
    assert!(parse::origin(&input, false).size as usize <= input.len());

    let packet = parse::origin(&input, true);
    assert!(packet.size as usize <= input.len());
    if let Some(short) = bare_origin(input) {
        assert_eq!(
            (short.kind, short.source, short.size),
            (packet.kind, packet.source, packet.size)
        );
    }
    let source = match LaxSlicedPacket::from_ethernet(input).ok().and_then(|theirs| theirs.net) {
        Some(LaxNetSlice::Ipv4(ip)) => IpAddr::from(ip.header().source()),
        Some(LaxNetSlice::Ipv6(ip)) => IpAddr::from(ip.header().source()),
        _ => return,
    };
    if packet.kind == Kind::Ip {
        assert_eq!(u128::from(packet.source), Prefix::from(source).first());
    }
}

/// What the hot route makes of the frame.
fn bare_origin(input: &[u8]) -> Option<Origin> {
    let link = Link::of(&input)?;
    let control = Control::zeroed();
    if link.is_ipv4() {
        return Datagram::<_, IPV4_START>::at(&input, link.offset)?.origin(&control);
    }
    Datagram::<_, IPV6_START>::at(&input, link.offset).filter(|_| link.is_ipv6())?.origin(&control)
}

/// A rate reads back as it prints, and a limit that is accepted can be enforced.
fn rate(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = text.parse::<Capacity>();
    let Ok(rate) = text.parse::<Rate>() else { return };
    assert_eq!(rate.to_string().parse::<Rate>().unwrap(), rate);
    if let Some(policy) =
        parsed(format!("rule = [{{ name = 'a', limit = [{{ rate = '{rate}' }}] }}]"))
    {
        assert_eq!(Engine::new(policy, 8).send(0, &&udp(v4(1))[..]), Pass);
    }
}

/// A list means the same after it has been printed, packed with gzip, or given other line endings,
/// both as a whole and with a `where`.
fn list(input: &[u8]) {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    let prefixes = |policy: Option<Policy>| -> Option<Vec<Prefix>> {
        Some(policy?.listings(Side::Deny).map(|listing| listing.prefix).collect())
    };
    let packed = (!input.starts_with(b"\x1f\x8b")).then(|| gzip(input));
    let from_windows = str::from_utf8(input).map(|text| text.replace('\n', "\r\n").into_bytes());
    let streamed = read_prefixes("input", input).ok().filter(|prefixes| !prefixes.is_empty());
    for filter in ["", "country = 'xa'", "set = ['a', 'b']"] {
        let read = |contents: &[u8]| {
            std::fs::write(FILE.path(), contents).unwrap();
            let path = FILE.path().display();
            parsed(format!("deny_files = [{{ file = '{path}', where = {{ {filter} }} }}]"))
        };
        let policy = read(input);
        let denied = prefixes(policy.clone());
        assert!(!filter.is_empty() || streamed == denied);
        assert_eq!(prefixes(policy.and_then(|policy| parsed(printed(&policy)))), denied);
        // A carriage return that is there already would make one line end into two.
        for same in packed.iter().chain(from_windows.iter().filter(|_| !input.contains(&b'\r'))) {
            assert_eq!(prefixes(read(same)), denied);
        }
    }
}

/// Each address of a customers file belongs to its own row, in the data path too.
fn customers(input: &[u8]) {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), input).unwrap();
    let rule = "rule = [{ name = 'a', limit = [{ per = 'customer', rate = '1mbit' }] }]";
    let Some(policy) = parsed(format!("customers = {:?}\n{rule}", FILE.path())) else { return };
    let engine = Engine::new(policy.clone(), 8);
    let mut sent = Vec::new();
    for customer in policy.each_customer() {
        let own = customer.prefixes().map(|prefix| Prefix::from(prefix.address()));
        let frames: Vec<_> = own
            .filter(|prefix| prefix.translated() == *prefix)
            .map(|prefix| udp(prefix.address()))
            .collect();
        frames.iter().for_each(|frame| _ = engine.send(0, &&frame[..]));
        sent.push(frames.len() as u64);
    }
    assert!(engine.uploads().zip(sent).all(|((_, counts), sent)| counts.packets() >= sent));
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A policy reads back as it prints, and can be enforced.
fn policy(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // It could name any file of this machine, also through an escape.
    if text.contains("_files") || text.contains("customers") || text.contains('\\') {
        return;
    }
    let Some(mut policy) = parsed(text.into()) else { return };
    assert_eq!(printed(&parsed(printed(&policy)).unwrap()), printed(&policy));
    policy.window_sources = Some(1);
    Engine::new(policy, 8).send(0, &&udp(v4(1))[..]);
}

fn parsed(text: String) -> Option<Policy> {
    PolicyFile::parse("policy.toml".as_ref(), text).ok().map(|file| file.policy)
}

fn printed(policy: &Policy) -> String {
    let mut text = Vec::new();
    policy.export(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}
