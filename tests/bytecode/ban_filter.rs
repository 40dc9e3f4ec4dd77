//! What stands in front of the lookups of bans, the filter and the drop cache, changes no verdict.

use std::net::IpAddr;

use aya::maps::{Array, Map, MapData};
use limiter_common::layout::{ban_filter::Mark, counters::Reason, key::Address};
use limiter_tests::{
    frames::{ip, tagged, udp},
    scripted::{Drop, Link, Pass, policy, secs},
};
use limiter_user::policy::Prefix;

const OPEN: &str = "rule = [{ name = 'a', limit = [{ rate = 1000 }] }]";

fn open_link() -> Link {
    Link::with_policy(OPEN).with_real_ticks()
}

fn unban(link: &Link, prefix: &str) {
    link.ban(prefix, Some(secs(0.0)));
}

/// With one bit flipped, counted from the first.
fn flipped(address: IpAddr, bit: u8) -> IpAddr {
    match address {
        IpAddr::V4(bits) => (bits.to_bits() ^ 1 << (31 - bit)).to_be_bytes().into(),
        IpAddr::V6(bits) => (bits.to_bits() ^ 1 << (127 - bit)).to_be_bytes().into(),
    }
}

#[test]
#[ignore = "needs root"]
fn a_ban_of_any_length_covers_all_of_its_prefix_and_no_more() {
    let mut link = open_link();
    for (address, bits) in [(ip("203.77.201.99"), 32), (ip("2001:db8:aaaa:5555::1"), 128)] {
        for length in (0..=bits).rev() {
            let prefix = Prefix::new(address, length).unwrap().to_string();
            link.ban(&prefix, None);
            if length % 16 == 5 {
                link.apply_at(secs(0.0), policy(OPEN));
            }
            for bit in (length.saturating_sub(1)..bits).take(9).chain([bits - 1]) {
                let frame = udp(flipped(address, bit));
                let verdicts = [link.send(&frame), link.send(&tagged(&frame, &[0x8100]))];
                assert_eq!(verdicts == [Drop; 2], bit >= length, "{prefix}, bit {bit}");
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_automatic_ban_covers_a_source_of_any_width() {
    for length in [8, 17, 18, 21, 32] {
        let ban = "ban = { after = 1, within = '1s', for = '1m' }, limit =";
        let toml = format!("ipv4_prefix = {length}\n{}", OPEN.replace("limit =", ban));
        let mut link = Link::with_policy(&toml);
        let source = ip("203.77.201.99");
        link.send_at(secs(0.0), &udp(source), 1001);
        let neighbour = udp(if length == 32 { source } else { flipped(source, length) });
        assert_eq!(link.reason_for(&neighbour), Reason::Banned, "/{length}");
        for _ in 0..2 {
            link.apply_at(secs(1.0), policy(OPEN));
            assert_eq!(link.reason_for(&neighbour), Reason::Banned, "/{length}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_ban_holds_that_was_made_without_the_filter() {
    let link = open_link();
    let frame = udp(ip("10.0.0.1"));
    link.ban("10.0.0.1", None);
    let pin = MapData::from_pin(link.pin("ban-filter")).unwrap();
    let word = Mark::of_ipv4(Address { high: 10 << 56, low: 0 }, 32)[1].index;
    Array::<_, u64>::try_from(Map::Array(pin)).unwrap().set(word, 0, 0).unwrap();
    assert_eq!(link.send(&frame), Pass);
    // Such a release does this before it writes the trie, and may be killed before it does the rest.
    let control = link.program.state.control();
    control.bans.writes_left.set(0);
    assert_eq!(link.send(&frame), Drop);
    control.bans.commits.add(1);
    control.bans.writes_left.set(100);
    assert_eq!(link.send(&frame), Drop);

    link.ban("192.0.2.1", None);
    assert!(control.has_whole_ban_filter());
    assert_eq!(link.send(&frame), Drop);
}

#[test]
#[ignore = "needs root"]
fn a_cached_ban_ends_with_its_unban_and_spares_the_rest_of_its_source() {
    limiter_tests::pin_to_cpu(0);
    let link = open_link();
    for (banned, neighbour) in [("10.0.0.1", "10.0.0.2"), ("2001:db8::1", "2001:db8::2")] {
        link.ban(banned, None);
        assert_eq!(link.passes_at(secs(1.0), &udp(ip(banned)), 50), 0);
        assert_eq!(link.send(&udp(ip(neighbour))), Pass);
        unban(&link, banned);
        assert_eq!(link.send(&udp(ip(banned))), Pass);
    }
    assert_eq!(link.counted(Reason::Banned), 100);
    assert_eq!(link.counts_of(ip("10.0.0.1")).unwrap().dropped.packets, 50);
}

#[test]
#[ignore = "needs root"]
fn a_ban_through_nat64_leaves_the_ipv4_address_alone() {
    limiter_tests::pin_to_cpu(0);
    let link = open_link();
    ["64:ff9b::/32", "10.0.0.2"].into_iter().for_each(|prefix| link.ban(prefix, None));
    assert_eq!(link.passes_at(secs(1.0), &udp(ip("64:ff9b::10.0.0.1")), 50), 0);
    assert_eq!(link.send(&udp(ip("10.0.0.1"))), Pass);
}

#[test]
#[ignore = "needs root"]
fn a_ban_stops_at_once_a_flooder_that_a_dry_run_was_passing() {
    limiter_tests::pin_to_cpu(0);
    let mut link = open_link();
    let frame = udp(ip("10.0.0.1"));
    let dry = policy(&OPEN.replace("limit =", "dry_run = true, limit ="));
    link.apply_at(secs(0.0), dry);
    assert_eq!(link.passes_at(secs(1.0), &frame, 1050), 1050);
    link.ban("10.0.0.1", None);
    assert_eq!(link.send(&frame), Drop);
}
