//! Plans and usage.

use std::time::Duration;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{fragments, in_tunnel, ip, mirror, udp_of_size, v4},
    on_two_cpus,
    scripted::{Link, Pass, policy_with_customers, secs},
};
use limiter_user::{
    attachment::Change,
    policy::{Direction, Policy},
    stats::Usage,
};

const RULE: &str =
    "rule = [{ name = 'a', direction = 'both', limit = [{ per = 'customer', rate = '80kB/s' }] }]";

/// With packets of 1,000 bytes, a burst is a quarter of the number of kB/s.
const ROWS: &str =
    "Ann,10.0.0.1 10.0.1.0/24 2001:db8:1::/48,800kB/s,400kB/s\nBob,10.0.0.2,200kB/s,100kB/s";

fn plans(rows: &str) -> Policy {
    policy_with_customers(rows, RULE)
}

fn burst(link: &Link, seconds: f64, address: &str) -> usize {
    // IPv6 has 20 bytes more of header.
    let frame = udp_of_size(ip(address), if address.contains(':') { 980 } else { 1000 });
    link.passes_at(secs(seconds), &frame, 300)
}

/// The packets that a customer has sent: passed and dropped.
fn sent(link: &Link, name: &str) -> (u64, u64) {
    let each = Usage::of_each(&link.program.state).unwrap();
    let (_, usage) = each.iter().find(|(customer, _)| customer.name == name).unwrap();
    assert_eq!(usage.up.passed.bytes, usage.up.passed.packets * 1000);
    (usage.up.passed.packets, usage.up.dropped.packets)
}

#[test]
#[ignore = "needs root"]
fn all_of_a_customers_addresses_share_one_bucket_each_way() {
    let mut link = Link::new(plans(ROWS), 4096, true);
    let bursts = ["10.0.0.1", "10.0.1.9", "2001:db8:1:2::3", "10.0.0.2"]
        .map(|source| burst(&link, 0.0, source));
    assert_eq!(bursts, [100, 0, 0, 25]);
    assert_eq!(burst(&link, 0.1, "2001:db8:1:ffff::1"), 40);
    let download = mirror(&udp_of_size(ip("10.0.1.200"), 1000));
    assert_eq!((0..300).filter(|_| link.passes_tc(Direction::Egress, &download)).count(), 200);
    assert_eq!(link.counted(Reason::CustomerLimit), 200 + 600 + 275 + 260 + 100);
    assert_eq!(Usage::of_each(&link.program.state).unwrap()[0].1.down.passed.bytes, 200_000);
}

#[test]
#[ignore = "needs root"]
fn addresses_in_no_row_share_the_limits_own_rate() {
    let link = Link::new(plans(ROWS), 4096, true);
    assert_eq!(
        ["10.0.0.3", "10.0.2.0", "2001:db8:2::1"].map(|source| burst(&link, 0.0, source)),
        [20, 0, 0]
    );
    assert_eq!((link.counted(Reason::CustomerLimit), sent(&link, "Ann")), (880, (0, 0)));
    assert_eq!(link.program.state.usage().unwrap().of("(unlisted)").up.passed.packets, 20);
}

#[test]
#[ignore = "needs root"]
fn a_new_plan_refills_nothing_and_disturbs_nobody_else() {
    let mut link = Link::new(plans(ROWS), 4096, true);
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|source| burst(&link, 0.0, source)), [100, 25]);
    let reordered =
        "Cid,10.0.0.3,1mbit,1mbit\nBob,10.0.0.2,200kB/s,100kB/s\nAnn,10.0.0.1,1mbit,1MB/s";
    link.apply_at(secs(0.0), plans(reordered));
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|source| burst(&link, 0.0, source)), [0, 0]);
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|source| burst(&link, 0.1, source)), [100, 10]);
    assert_eq!(
        ["Ann", "Bob", "Cid"].map(|name| sent(&link, name)),
        [(200, 700), (35, 865), (0, 0)]
    );
}

#[test]
#[ignore = "needs root"]
fn usage_outlasts_a_flood_a_trial_and_a_policy_without_the_customer() {
    let mut link = Link::new(plans(ROWS), 8, true);
    burst(&link, 0.0, "10.0.0.2");
    (1000..3000).for_each(|number| _ = link.send(&udp_of_size(v4(number), 1000)));
    assert_eq!(burst(&link, 0.0, "10.0.0.2"), 0);
    link.apply_at(secs(0.0), plans("Cid,10.0.0.2,1mbit,400kB/s"));
    assert_eq!(burst(&link, 0.0, "10.0.0.2"), 100);
    link.apply_at(secs(0.0), Change { trial: Some(Duration::from_secs(5)), ..plans(ROWS).into() });
    assert_eq!((sent(&link, "Bob"), burst(&link, 1.0, "10.0.0.2")), ((25, 575), 25));
    assert_eq!((burst(&link, 6.0, "10.0.0.2"), sent(&link, "Bob")), (100, (50, 850)));
}

#[test]
#[ignore = "needs root"]
fn usage_counts_what_other_rules_and_lists_decide() {
    let policy = "allow = '10.0.1.1'\ndeny = '10.0.1.2'
        rule = [{ name = 'free', from = '10.0.1.3' }, { name = 'slow', limit = [{ rate = 1 }] }]";
    let link = Link::new(policy_with_customers(ROWS, policy), 4096, true).with_real_ticks();
    let bursts =
        ["10.0.1.1", "10.0.1.2", "10.0.1.3", "10.0.1.4"].map(|source| burst(&link, 0.0, source));
    assert_eq!((bursts, sent(&link, "Ann")), ([300, 0, 300, 1], (601, 599)));
}

#[test]
#[ignore = "needs root"]
fn a_delayed_packet_waits_for_its_plan_and_counts_once() {
    let policy = policy_with_customers(ROWS, &RULE.replace("limit =", "action = 'delay', limit ="));
    let mut link = Link::new(&policy, 4096, true);
    let frame = udp_of_size(v4(2), 1000);
    let waits: Vec<_> = (0..25).filter_map(|_| link.wait_of(&frame)).collect();
    assert_eq!(waits[14..], [0, 10, 20, 30, 40, 50].map(Duration::from_millis));
    assert_eq!(sent(&link, "Bob"), (20, 5));
}

#[test]
#[ignore = "needs root"]
fn a_plan_is_charged_only_with_the_other_limits() {
    for other in ["rate = '50/s'", "per = 'all', rate = '50/s'"] {
        let rule = RULE.replace("limit = [", &format!("limit = [{{ {other} }}, "));
        let link = Link::new(policy_with_customers(ROWS, &rule), 4096, true);
        assert_eq!(["10.0.0.2", "10.0.0.2"].map(|source| burst(&link, 0.0, source)), [25, 0]);
        assert_eq!(burst(&link, 2.0, "10.0.0.1"), 50);
    }
}

#[test]
#[ignore = "needs root"]
fn two_cpus_share_a_plan_exactly() {
    let rule = RULE
        .replace("'80kB/s' }", "'80kB/s', capacity = '20MB' }, { per = 'all', rate = '1gbit' }");
    for rule in [rule.clone(), rule.replace(", { per = 'all', rate = '1gbit' }", "")] {
        let link =
            Link::new(policy_with_customers("Ann,10.0.0.0/8,1mbit,1mbit", &rule), 4096, true);
        let drivers = [link.driver(1), link.driver(1)];
        on_two_cpus(|cpu| drivers[cpu].send(300_000));
        let up = Usage::of_each(&link.program.state).unwrap()[0].1.up;
        let size = up.passed.bytes / up.passed.packets;
        assert_eq!((up.passed.packets, up.packets()), (20_000_000 / size, 600_000));
    }
}

#[test]
#[ignore = "needs root"]
fn each_of_many_customers_has_its_own_plan() {
    let count = 20_000;
    let prefix = |number: u32| format!("2001:db8:{number:x}::");
    let row = |number| {
        let length = 48 + number % 9;
        let up = 66 + number % 300 * 4;
        format!("c{number},{} {}/{length},1gbit,{up}kB/s\n", v4(number), prefix(number))
    };
    let link = Link::new(plans(&(0..count).map(row).collect::<String>()), 8, true);
    for number in (0..count).step_by(997) {
        let address = if number % 2 == 0 { v4(number).to_string() } else { prefix(number) + "5" };
        assert_eq!(burst(&link, 0.0, &address), (16 + number as usize % 300).min(300), "{address}");
    }
    (0..count).for_each(|number| _ = link.send(&udp_of_size(v4(number), 1000)));
    let each = Usage::of_each(&link.program.state).unwrap();
    assert!(
        each.iter().all(|(customer, usage)| usage.up.packets()
            == 1 + 300 * u64::from(customer.index % 997 == 0))
    );
}

#[test]
#[ignore = "needs root"]
fn a_flooding_neighbour_in_no_row_costs_a_customer_nothing() {
    let link = Link::new(plans("Ann,2001:db8::1,800kB/s,400kB/s"), 4096, true).with_real_ticks();
    assert_eq!(["2001:db8::99", "2001:db8::1"].map(|source| burst(&link, 0.0, source)), [20, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_plan_for_a_long_period_can_be_spent_at_once() {
    let link = Link::new(
        plans("Ann,10.0.0.1,50GB/month,50GB/month\nBob,10.0.0.2,1mbit,120kB/min"),
        4096,
        true,
    );
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| burst(&link, 0.0, address)), [300, 120]);
}

#[test]
#[ignore = "needs root"]
fn every_fragment_of_a_tunnel_s_packet_counts_for_the_customer_inside() {
    let rows = "Ann,10.0.0.1,100mbit,100mbit";
    let policy = policy_with_customers(rows, &format!("tunnels = '203.0.113.1'\n{RULE}"));
    let link = Link::new(policy, 4096, true);
    let outer = in_tunnel(ip("203.0.113.1"), Some(0), &udp_of_size(v4(1), 1400));
    let pieces = (0..1000).flat_map(|id| fragments(&outer, id, 800));
    assert!(pieces.into_iter().all(|piece| link.send(&piece) == Pass));
    let usage = Usage::of_each(&link.program.state).unwrap()[0].1;
    assert_eq!(usage.up.passed.packets, 2000);
}

#[test]
#[ignore = "needs root"]
fn the_longest_prefix_says_whose_an_address_is() {
    let link = Link::new(plans(&format!("{ROWS}\nCid,10.0.1.7,1mbit,200kB/s")), 4096, true);
    assert_eq!(["10.0.1.7", "10.0.1.8"].map(|source| burst(&link, 0.0, source)), [50, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_suspended_customer_passes_nothing_either_way() {
    for action in ["drop", "delay"] {
        let rule = RULE.replace("limit =", &format!("action = '{action}', limit ="));
        let policy = policy_with_customers("Ann,10.0.0.1,0,1mbit", &rule);
        let mut link = Link::new(policy, 4096, true);
        let frame = udp_of_size(v4(1), 1000);
        assert_eq!((burst(&link, 0.0, "10.0.0.1"), burst(&link, 60.0, "10.0.0.1")), (0, 0));
        assert!(!link.passes_tc(Direction::Egress, &mirror(&frame)));
    }
}

#[test]
#[ignore = "needs root"]
fn framing_counts_in_a_plan_and_not_in_usage() {
    // Of Ann's 100,000 bytes, a packet takes 1,250, or 22 cells of 53.
    for (framing, passed) in
        [("overhead = 250", 80), ("overhead = 10\ncells = 'atm'", 85), ("cells = 'ptm'", 98)]
    {
        let link =
            Link::new(policy_with_customers(ROWS, &format!("{framing}\n{RULE}")), 4096, true);
        burst(&link, 0.0, "10.0.0.1");
        assert_eq!(sent(&link, "Ann").0, passed, "{framing}");
    }
    let link = Link::with_policy("mpu = 100\nlimit = [{ rate = '1kB/s', capacity = '2000B' }]");
    assert_eq!(link.passes_at(secs(0.0), &udp_of_size(v4(1), 50), 50), 20);
}
