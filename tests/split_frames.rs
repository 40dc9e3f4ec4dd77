//! Frames whose headers lie beyond their first buffer. A test run can split one from Linux 6.18 on,
//! and only after its first 14 bytes.

use limiter_tests::{
    frames::{
        ETHERNET_LENGTH, Frame, SENDER_MAC, arp, fragments, in_pppoe, in_tunnel, ip, labelled,
        neighbour_solicitation, tagged, tcp, udp, udp_between, udp_carrying, v4, with_extension,
        with_options, with_traffic_class,
    },
    scripted::{Link, policy, secs},
};
use limiter_user::stats::Totals;

const PLAIN: &str = "rule = [{ name = 'r', limit = [{ rate = 1, capacity = 1 }] }]";

const EVERY_CONDITION: &str = "allow = '10.0.0.9'
    deny = '10.0.0.8'
    tunnels = ['198.51.100.1']
    allow_replies = true
    rule = [
        { name = 'query', payload = { offset = 1, hex = '616263' }, action = 'drop' },
        { name = 'syn', tcp_flags = 'syn,!ack', port = 80, action = 'dscp:cs1', limit = [{ rate = 1, capacity = 1 }] },
        { name = 'dns', port = 53, limit = [{ per = 'flow', rate = 1, capacity = 1 }] },
        { name = 'ecn', to = '192.0.2.0/24', action = 'ecn', limit = [{ rate = 1, capacity = 1 }] },
        { name = 'rest', action = 'dscp:af11', limit = [{ rate = 1, capacity = 1 }] },
    ]";

fn ip_frames() -> Vec<Frame> {
    let mut frames =
        vec![udp(v4(8)), udp(v4(9)), with_options(&udp(v4(1))), udp(v4(1))[..30].into()];
    for source in [v4(1), ip("2001:db8::1")] {
        let query = udp_between(source, 9, 53, 24);
        frames.extend(fragments(&query, 7, 16));
        frames.extend([
            with_traffic_class(&udp(source), 2),
            tcp(source, 80, true, false),
            udp_carrying(source, 9, 9, b"xabc"),
            udp_carrying(source, 9, 9, b"xabd"),
            in_tunnel(ip("198.51.100.1"), Some(0xb0), &query),
            query,
        ]);
    }
    frames.push(with_extension(&udp_between(ip("2001:db8::1"), 9, 53, 4), 60, [0; 7]));
    frames.push(neighbour_solicitation(ip("fe80::1"), 255));
    frames
}

fn ethernet_frames() -> Vec<Frame> {
    let query = udp_between(v4(1), 9, 53, 4);
    let wrapped = [
        tagged(&in_pppoe(&query, &[0, 0x21]), &[0x88a8, 0x8100]),
        labelled(&query, 3),
        udp_between(ip("0.0.0.0"), 68, 67, 44),
        arp(SENDER_MAC),
    ];
    [ip_frames(), wrapped.into()].concat()
}

/// Sends each frame twice, so that it is seen both within its limit and over it.
fn assert_same_at_every_split(toml: &str, frames: &[Frame], has_ethernet: bool) {
    let [whole, split] = [(); 2].map(|()| Link::new(policy(toml), 64, has_ethernet));
    let longest = frames.iter().map(Vec::len).max().unwrap();
    for first_buffer in ETHERNET_LENGTH..longest {
        for (index, frame) in frames.iter().enumerate() {
            let time = secs(2.0 * (first_buffer * frames.len() + index) as f64);
            [&whole, &split].iter().for_each(|link| link.set_time(time));
            for _ in 0..2 {
                let output = split.output_when_split(frame, first_buffer.min(frame.len()));
                assert_eq!(output, whole.output_for(frame), "frame {index} at {first_buffer}");
            }
        }
        let [expected, counted] = [&whole, &split].map(|link| {
            let rules = link.report().rules.into_iter().map(|rule| rule.counts);
            let totals = Totals::read(&link.program.state.cpus);
            (rules.collect::<Vec<_>>(), totals.reasons().collect::<Vec<_>>())
        });
        assert_eq!(counted, expected, "split at {first_buffer}");
    }
}

#[test]
#[ignore = "needs root"]
fn verdicts_marks_and_counts_are_the_same_wherever_a_frame_is_split() {
    let packets: Vec<Frame> =
        ip_frames().iter().map(|frame| frame[ETHERNET_LENGTH..].into()).collect();
    for toml in [PLAIN, EVERY_CONDITION] {
        assert_same_at_every_split(toml, &ethernet_frames(), true);
        assert_same_at_every_split(toml, &packets, false);
    }
}

#[test]
#[ignore = "needs root"]
fn a_sample_holds_the_whole_of_a_split_frame() {
    let link = Link::with_policy("deny = '10.0.0.1'");
    let frame = udp(v4(1));
    link.program.state.cpus.iter().for_each(|cpu| cpu.samples_left.set(1000));
    let mut ring = link.samples();
    for first_buffer in ETHERNET_LENGTH..frame.len() {
        link.output_when_split(&frame, first_buffer);
        let sample = ring.next().unwrap();
        assert!(sample.windows(frame.len()).any(|bytes| bytes == frame), "{first_buffer}");
    }
}
