//! Under a total of millions of packets a second, each CPU takes its tokens in batches.

use limiter_tests::{
    frames::{udp, udp_between, udp_of_size, v4},
    on_two_cpus, pin_to_cpu,
    scripted::{Link, secs},
};
use limiter_user::policy::Direction;

const CAPACITY: u64 = 600_000;
const RATE: u64 = 1_000_000;

fn link(share: &str) -> Link {
    Link::with_policy(&format!(
        "rule = [{{ name = 'a', limit = [{{ per = 'all', rate = {RATE}, capacity = {CAPACITY}, share = '{share}' }}] }}]"
    )).with_real_ticks()
}

/// So many packets on each of two CPUs, at one instant. Gives how many passed.
fn burst(link: &Link, seconds: f64, packets: u32) -> u64 {
    let passed = || link.report().counts.passed.packets;
    let before = passed();
    link.set_time(secs(seconds));
    let drivers = [link.driver(4), link.driver(4)];
    on_two_cpus(|cpu| drivers[cpu].send(packets));
    passed() - before
}

#[test]
#[ignore = "needs root"]
fn a_batch_that_is_kept_for_long_adds_nothing_to_a_later_burst() {
    let link = link("first-come");
    assert_eq!(burst(&link, 0.0, 100), 200);
    assert!(
        link.program.state.cpus.iter().any(|cpu| cpu.batches.iter().any(|it| it.end.get() != 0))
    );
    // Each time, the CPUs hold a batch from before and the bucket has filled up again.
    for seconds in [0.02, 10.0] {
        let passed = burst(&link, seconds, 400_000);
        assert!((CAPACITY * 995 / 1000..=CAPACITY).contains(&passed), "{passed}");
        assert_eq!(burst(&link, seconds + 5.0, 100), 200);
    }
}

#[test]
#[ignore = "needs root"]
fn a_fast_total_passes_its_rate_once_it_has_been_emptied() {
    let link = link("first-come");
    burst(&link, 0.0, 400_000);
    let passed: u64 = (1..=10).map(|step| burst(&link, 0.01 * f64::from(step), 8000)).sum();
    assert!((RATE / 10 - 100..=RATE / 10 + 100).contains(&passed), "{passed}");
}

#[test]
#[ignore = "needs root"]
fn a_trickle_under_a_fast_total_loses_nothing() {
    pin_to_cpu(0);
    let link = link("fair");
    assert!((0..200).all(|step| burst(&link, 0.005 * f64::from(step), 3) == 6));
}

#[test]
#[ignore = "needs root"]
fn no_byte_is_lost_between_one_batch_and_the_next() {
    pin_to_cpu(0);
    let total = "{ per = 'all', rate = '80MB/s', capacity = '40MB', share = 'first-come' }";
    let link = Link::with_policy(&format!("rule = [{{ name = 'a', limit = [{total}] }}]"));
    let passed = link.passes_at(secs(0.0), &udp_of_size(v4(1), 1400), 30_000) * 1400;
    assert!((39_800_000..=40_000_000).contains(&passed), "{passed}");
}

#[test]
#[ignore = "needs root"]
fn fast_totals_never_waste_each_other_s_batches() {
    pin_to_cpu(0);
    let total = "{ per = 'all', rate = '40MB/s', capacity = '40MB', share = 'first-come' }";
    let ports = 1..=12;
    let rules = ports
        .clone()
        .map(|port| format!("{{ name = 'r{port}', port = {port}, limit = [{total}] }}"));
    let link = Link::with_policy(&format!("rule = [{}]", Vec::from_iter(rules).join(", ")));
    // Each would be empty after 65,536 packets, if every packet took a batch.
    let frames = Vec::from_iter(ports.map(|port| udp_between(v4(1), 9, port, 18)));
    for frame in frames.iter().cycle().take(frames.len() * 70_000) {
        link.send(frame);
    }
    assert_eq!(link.report().counts.dropped.packets, 0);
}

#[test]
#[ignore = "needs root"]
fn sources_become_known_under_a_total_of_any_depth() {
    pin_to_cpu(0);
    for capacity in [CAPACITY, 100 * RATE] {
        let total = format!("{{ per = 'all', rate = {RATE}, capacity = {capacity} }}");
        let link = Link::with_policy(&format!("rule = [{{ name = 'a', limit = [{total}] }}]"));
        for seconds in [0.0, 1.0] {
            link.passes_at(secs(seconds), &udp(v4(2)), 500);
            link.passes_at(secs(seconds), &udp(v4(1)), 1);
        }
        let ttls = link.program.state.view().known_ttls(v4(1).into(), Direction::Ingress);
        assert_eq!(ttls.len(), 1, "{capacity}");
    }
}
