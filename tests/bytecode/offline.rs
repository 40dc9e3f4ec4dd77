use std::time::Duration;

use fastrand::Rng;
use limiter_tests::{
    frames::*,
    scripted::{Link, Pass, policy},
};
use limiter_user::{offline::Engine, replay::CapturedFrame};
use pcap_file::DataLink;

const POLICY: &str = r#"
allow = "10.0.0.1"
deny = "10.0.0.2"
rule = [
  { name = "dns", protocol = "udp", port = 53, ban = { after = 20, within = "1s", for = "2s" }, limit = [{ rate = "10/s", capacity = 5 }, { per = "subnet", rate = "20/s" }] },
  { name = "syn", syn = true, limit = [{ meter = "sliding-window", rate = "7/2s" }] },
  { name = "web", protocol = "tcp", action = "ecn", limit = [{ rate = "200B/s", capacity = 300, conformance = "loose" }] },
  { name = "rest", limit = [{ meter = "trtcm", rate = "5kB/s", capacity = 2000, peak_rate = "9kB/s", peak_capacity = 3000 }] },
]"#;

#[test]
#[ignore = "needs root"]
fn replay_and_the_kernel_give_the_same_verdicts() {
    let link = Link::with_policy(POLICY);
    let engine = Engine::new(policy(POLICY), 4096);
    let mut random = Rng::with_seed(4);
    let mut now = Duration::ZERO;
    let mut passed = 0;
    for step in 0..20_000 {
        now += Duration::from_micros(random.u64(..3000));
        let source = if random.u8(..4) == 0 { ip("2001:db8::7") } else { v4(random.u32(..7)) };
        let frame = match random.u8(..8) {
            0 | 1 => udp_between(source, 4000, 53, 40),
            2 | 3 => with_traffic_class(&tcp(source, 443, random.bool(), false), random.u8(..)),
            4 => [arp(SENDER_MAC), neighbour_solicitation(ip("fe80::1"), 255)][random.usize(..2)]
                .clone(),
            _ => udp_between(source, 4000, 9, random.usize(..1400)),
        };
        let frame = match random.u8(..10) {
            0 => tagged(&frame, &[0x88a8, 0x8100]),
            1 => in_pppoe(&frame, &[0, 0x21]),
            2 => frame[..random.usize(ETHERNET_LENGTH..=frame.len())].to_vec(),
            _ => frame,
        };
        let captured = CapturedFrame::new(DataLink::ETHERNET, &frame, frame.len() as u32).unwrap();
        let verdict = link.send_at(now, &frame, 1)[0];
        assert_eq!(engine.send(now.as_nanos() as u64, &captured), verdict, "step {step}");
        passed += u32::from(verdict == Pass);
    }
    assert!((5000..15_000).contains(&passed), "{passed}");
}
