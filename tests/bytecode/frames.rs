use limiter_common::layout::counters::Reason::{
    self, Allowed, Control, ControlLimit, Malformed, NotIp, WithinLimit,
};
use limiter_tests::{
    frames::{
        self, ETHERNET_LENGTH, SENDER_MAC, arp, changed, ethernet, in_pppoe, ip,
        neighbour_solicitation, tagged, udp, v4, with_extension,
    },
    scripted::{Drop, Link, Pass, secs},
};
use limiter_user::{cli::policy_from_flags, policy::Policy};

const Q: u16 = 0x8100;
const AD: u16 = 0x88a8;

#[test]
#[ignore = "needs root"]
fn every_frame_is_counted_once_with_its_reason_and_its_real_size() {
    let four = udp(v4(1));
    let six = udp(ip("2001:db8::1"));
    let cases: &[(&str, frames::Frame, Reason, u64)] = &[
        ("IPv4", four.clone(), WithinLimit, 46),
        ("IPv6", six.clone(), WithinLimit, 66),
        ("four tags", tagged(&four, &[AD, 0x9100, Q, Q]), WithinLimit, 46),
        ("PPPoE under a tag", tagged(&in_pppoe(&six, &[0, 0x57]), &[Q]), WithinLimit, 66),
        ("a length that claims more", changed(four.clone(), 16, &[0xff, 0xff]), WithinLimit, 46),
        ("a length that claims less", changed(four.clone(), 16, &[0, 0]), WithinLimit, 46),
        ("options that are not there", changed(four.clone(), 14, &[0x4f]), WithinLimit, 46),
        ("ARP", arp(SENDER_MAC), Control, 28),
        ("PPP link control", in_pppoe(&four, &[0xc0, 0x21]), Control, 46),
        ("PPPoE discovery", ethernet(SENDER_MAC, 0x8863, &[0; 6]), Control, 6),
        ("neighbour discovery", neighbour_solicitation(ip("fe80::1"), 255), Control, 64),
        (
            "discovery from beyond a router",
            neighbour_solicitation(ip("fe80::1"), 254),
            WithinLimit,
            64,
        ),
        ("LLDP", ethernet(SENDER_MAC, 0x88cc, &[0; 50]), NotIp, 50),
        ("five tags", tagged(&four, &[Q; 5]), Malformed, 50),
        ("half an IPv4 header", four[..30].to_vec(), Malformed, 16),
        ("half an IPv6 header", six[..40].to_vec(), Malformed, 26),
        ("IPv6 labelled IPv4", changed(six, 12, &[8, 0]), Malformed, 66),
        ("a header shorter than any", changed(four, 14, &[0x44]), Malformed, 46),
    ];
    let link = Link::limited("--rate 1000pps");
    for (name, frame, reason, size) in cases {
        let before = link.report().totals;
        assert_eq!(link.send(frame), if *reason == Malformed { Drop } else { Pass }, "{name}");
        let counted = link.report().totals.since(&before);
        assert_eq!((counted.counts().packets(), counted.of(*reason).bytes), (1, *size), "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn one_address_has_one_bucket_however_it_is_wrapped() {
    let link = Link::limited("--rate 1/s --capacity 5");
    let plain = udp(v4(1));
    let wrapped = [
        tagged(&plain, &[Q]),
        tagged(&plain, &[AD, Q]),
        in_pppoe(&plain, &[0, 0x21]),
        in_pppoe(&plain, &[0x21]),
        plain,
    ];
    assert_eq!(wrapped.each_ref().map(|frame| link.send(frame)), [Pass; 5]);
    assert_eq!(wrapped.each_ref().map(|frame| link.send(frame)), [Drop; 5]);
}

#[test]
#[ignore = "needs root"]
fn ipv6_extension_headers_do_not_hide_a_packet() {
    let link = Link::limited("--rate 1/s --capacity 1");
    let plain = udp(ip("2001:db8::1"));
    let extended = with_extension(&with_extension(&plain, 44, [0, 0, 1, 0, 0, 0, 7]), 0, [0; 7]);
    assert_eq!([link.send(&extended), link.send(&plain), link.send(&extended)], [Pass, Drop, Drop]);
}

#[test]
#[ignore = "needs root"]
fn a_thousand_addresses_in_one_prefix_share_a_bucket() {
    let link = Link::limited("--rate 1/s --capacity 10 --ipv4-prefix 22");
    for n in 0..1000 {
        link.send(&udp(ip(&format!("2001:db8:0:1::{n:x}"))));
        link.send(&udp(v4(n)));
    }
    assert_eq!(link.send(&udp(ip("2001:db8:0:2::1"))), Pass);
    let sources: Vec<_> = link
        .report()
        .sources
        .iter()
        .map(|entry| (entry.source.to_string(), entry.counts.passed.packets))
        .collect();
    assert_eq!(
        sources,
        [
            ("10.0.0.0/22".into(), 10),
            ("2001:db8:0:1::/64".into(), 10),
            ("2001:db8:0:2::/64".into(), 1)
        ]
    );
}

#[test]
#[ignore = "needs root"]
fn an_ipv6_packet_cannot_spend_an_ipv4_source_s_tokens() {
    let link = Link::limited("--rate 1/s --capacity 1 --ipv6-prefix 128");
    let sources = [ip("::ffff:10.0.0.1"), ip("a00:1::"), ip("a00:1::1"), v4(1)];
    assert_eq!(sources.map(|source| link.send(&udp(source))), [Pass; 4]);
}

#[test]
#[ignore = "needs root"]
fn control_traffic_has_a_budget_of_its_own_for_each_sender() {
    let link = Link::limited("--rate 1/s --capacity 1");
    let neighbour = ip("fe80::1");
    assert_eq!(link.send_at(secs(0.0), &udp(neighbour), 2), [Pass, Drop]);
    assert_eq!(link.send(&neighbour_solicitation(neighbour, 255)), Pass);
    assert_eq!(link.passes_at(secs(0.0), &arp(SENDER_MAC), 1100), 999);
    assert_eq!(link.counted(ControlLimit), 101);
    assert_eq!(link.send(&arp([2, 0, 0, 0, 0, 2])), Pass);
}

#[test]
#[ignore = "needs root"]
fn exactly_the_allowed_addresses_are_exempt() {
    let link = Link::limited(
        "--rate 1/s --capacity 1 --allow 10.0.0.8/30,10.0.0.9,255.255.255.255,2001:db8::4/127",
    );
    let exempt = ["10.0.0.8", "10.0.0.11", "255.255.255.255", "2001:db8::4", "2001:db8::5"];
    for source in exempt {
        assert_eq!(link.passes_at(secs(0.0), &udp(ip(source)), 3), 3, "{source}");
    }
    for source in ["10.0.0.7", "10.0.0.12", "0.0.0.0", "2001:db8::3", "2001:db8::6", "a00:8::"] {
        link.send_at(secs(0.0), &udp(ip(source)), 3);
    }
    assert_eq!(link.counted(Allowed), 3 * exempt.len() as u64);
}

#[test]
#[ignore = "needs root"]
fn frames_with_no_ethernet_header_are_limited() {
    let link = Link::new(
        policy_from_flags(Policy::default(), "--rate 1/s --capacity 1").unwrap(),
        64,
        false,
    );
    for source in [v4(1), ip("2001:db8::1")] {
        assert_eq!(link.send_at(secs(0.0), &udp(source)[ETHERNET_LENGTH..], 2), [Pass, Drop]);
    }
    assert_eq!(link.report().counts.passed.bytes, 46 + 66);
}

#[test]
#[ignore = "needs root"]
fn no_damaged_frame_escapes_the_counters() {
    let link = Link::limited("--rate 1/s --capacity 3");
    let mut random = fastrand::Rng::with_seed(7);
    let discovery = neighbour_solicitation(ip("fe80::1"), 255);
    let seeds = [udp(v4(1)), tagged(&in_pppoe(&discovery, &[0, 0x57]), &[Q; 4]), discovery];
    let mut dropped = 0;
    for _ in 0..20_000 {
        let mut frame = random.choice(&seeds).unwrap().clone();
        frame.truncate(random.usize(ETHERNET_LENGTH..=frame.len()));
        for _ in 0..random.u32(..4) {
            let at = random.usize(..frame.len());
            frame[at] = random.u8(..);
        }
        dropped += u64::from(link.send(&frame) == Drop);
    }
    let counts = link.report().counts;
    assert_eq!((counts.passed.packets, counts.dropped.packets), (20_000 - dropped, dropped));
}
