//! An untagged frame takes the hot route, and one with two tags the general route. Both must agree.

use fastrand::Rng;
use limiter_tests::{
    frames::{Frame, ip, tagged, tcp, udp_between, v4, with_options, with_traffic_class, with_ttl},
    scripted::{Link, policy},
};

const COMMON: &str = "
    { name = 'syn', syn = true, port = 53, limit = [{ rate = 30 }, { per = 'all', rate = 40 }] },
    { name = 'reflected', protocol = 'udp', source_port = 123, action = 'drop' },
    { name = 'office', from = ['10.0.0.2', '2001:db8:2::/48'] },
    { name = 'dns', port = 53, limit = [{ rate = 50 }, { per = 'subnet', rate = 70 }] },";

const DETAILED: &str = "
    { name = 'short', length = '0-45', ttl = '1-60', action = 'drop' },
    { name = 'marked', dscp = 46, to = ['10.0.0.0/8', '::/0'], limit = [{ per = 'flow', rate = 9 }] },";

fn random_frame(rng: &mut Rng) -> Frame {
    let host = rng.u32(..6);
    let source = if rng.bool() { v4(host) } else { ip(&format!("2001:db8:{host}::1")) };
    let mut port = || [53, 123, 4000][rng.usize(..3)];
    let from = port();
    let to = port();
    let mut frame = match rng.bool() {
        true => tcp(source, to, rng.bool(), rng.bool()),
        false => udp_between(source, from, to, rng.usize(..40)),
    };
    match rng.u8(..8) {
        0 => frame = with_ttl(&frame, 50),
        1 => frame = with_traffic_class(&frame, 46 << 2),
        2 if source.is_ipv4() => frame = with_options(&frame),
        3 => frame.truncate(rng.usize(14..frame.len())),
        // Any byte of the lengths, the fragment's offset and the protocol.
        4 => frame[14 + rng.usize(..10)] = rng.u8(..),
        _ => {}
    }
    frame
}

#[test]
#[ignore = "needs root"]
fn both_routes_give_every_frame_the_same_rule_and_reason() {
    for rules in [COMMON.into(), format!("{DETAILED}{COMMON}")] {
        let policy =
            policy(&format!("allow = ['10.0.0.4']\ndeny = ['10.0.0.5']\nrule = [{rules}]"));
        let [hot, general] = [(); 2].map(|()| Link::new(&policy, 4096, true));
        let mut rng = Rng::with_seed(1);
        for _ in 0..4000 {
            let frame = random_frame(&mut rng);
            let reason = general.reason_for(&tagged(&frame, &[0x88a8, 0x8100]));
            assert_eq!(hot.reason_for(&frame), reason, "{frame:02x?}");
        }
        let [hot, general] = [hot, general].map(|link| {
            Vec::from_iter(link.report().rules.into_iter().map(|rule| (rule.name, rule.counts)))
        });
        assert_eq!(hot, general);
        assert!(
            hot.iter().all(|(_, counts)| counts.passed.packets + counts.dropped.packets > 0),
            "{hot:?}"
        );
    }
}
