//! What the program takes for a packet that it delays. The queue itself is not included.

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{mirror, udp_of_size, v4},
    scripted::{policy, policy_with_customers, policy_with_network},
};
use limiter_user::{policy::Direction, stats::Totals};

use crate::{
    connections::nanoseconds,
    median, print_cells,
    subject::{ROOM, load},
};

const ROUNDS: usize = 9;

/// At 1 Gbit/s they take 1.2 s, so nearly all of them wait and none is dropped.
const PACKETS: u32 = 100_000;

const TOTAL: &str = "{ per = 'all', rate = '1gbit' }";
const PLAN: &str = "{ per = 'customer', rate = '1mbit' }";

fn rule(limits: &[&str]) -> String {
    format!(
        "[[rule]]\nname = 'a'\ndirection = 'egress'\naction = 'delay'\nmax_delay = '2s'\nlimit = [{}]",
        limits.join(", ")
    )
}

pub fn run() {
    let under_nodes = |depth: u32| {
        let lower = (1..depth).map(|level| format!("n{level},n{},1gbit,1gbit\n", level - 1));
        let nodes = format!("n0,,1gbit,1gbit\n{}", String::from_iter(lower));
        let row = format!("Ann,10.0.0.1,1gbit,1gbit,n{}", depth - 1);
        policy_with_network(&nodes, &row, &rule(&[PLAN, TOTAL]))
    };
    let policies = [
        ("A limit for each host", policy(&rule(&["{ rate = '1gbit' }"]))),
        (
            "A plan under a total",
            policy_with_customers("Ann,10.0.0.1,1gbit,1gbit", &rule(&[PLAN, TOTAL])),
        ),
        ("The same, with two nodes between", under_nodes(2)),
        ("With eight", under_nodes(8)),
    ];
    let frame = mirror(&udp_of_size(v4(1), 1500));
    let cells = policies.into_iter().map(|(name, policy)| {
        let round = |_| {
            let (_pins, _, mut program) = load(&policy, ROOM / 64);
            let time = nanoseconds(program.tc(Direction::Egress).unwrap(), &frame, PACKETS);
            let delayed = Totals::read(&program.state.cpus).of(Reason::Delayed).packets;
            assert!(delayed > u64::from(PACKETS) * 9 / 10, "only {delayed} were delayed");
            time
        };
        vec![name.into(), format!("{:.0}", median((0..ROUNDS).map(round).collect()))]
    });
    let title = "A delayed download, while every level is full and in the cache";
    print_cells(title, &["", "Nanoseconds"], cells);
}
