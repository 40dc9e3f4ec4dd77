//! Customers under a tree of nodes, with senders that never slow down.

use std::time::Duration;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{udp_of_size, v4},
    scripted::{Link, policy_with_network},
};
use limiter_user::policy::Policy;

use super::backlogs::{assert_near, shares};

const PLANS: &str =
    "rule = [{ name = 'a', action = 'delay', limit = [{ per = 'customer', rate = '1mbit' }] }]";

const ROWS: &str = "Ann,10.0.0.0,1gbit,30mbit,North
    Bob,10.0.0.1,1gbit,10mbit,North
    Cy,10.0.0.2,1gbit,30mbit,South";

/// 12 Mbit/s is a thousand full packets a second.
fn tree(hill: u32, north: u32, south: u32) -> Policy {
    let nodes = format!(
        "Hill,,1gbit,{hill}mbit\nNorth,Hill,1gbit,{north}mbit\nSouth,Hill,1gbit,{south}mbit"
    );
    policy_with_network(&nodes, ROWS, PLANS)
}

#[test]
#[ignore = "needs root"]
fn a_full_node_is_shared_by_the_rates_of_those_just_below_it() {
    for (policy, wanted) in
        [(tree(100, 12, 6), [750, 250, 500]), (tree(12, 40, 10), [600, 200, 200])]
    {
        let mut link = Link::new(policy, 4096, true);
        assert_near(shares(&mut link, [1000; 3], |_, _| ()), wanted);
        assert!(link.counted(Reason::NodeLimit) > 1000);
    }
}

#[test]
#[ignore = "needs root"]
fn a_new_rate_for_one_node_disturbs_nobody_else() {
    let mut link = Link::new(tree(100, 12, 6), 4096, true);
    let change = |link: &mut Link, time| {
        if time == 2000 {
            link.apply_at(Duration::from_secs(2), tree(100, 12, 3));
        }
    };
    assert_near(shares(&mut link, [1000; 3], change), [750, 250, 250]);
}

#[test]
#[ignore = "needs root"]
fn the_top_of_eight_levels_holds_among_ten_thousand_nodes() {
    let chain = (1..8).map(|level| format!("n{level},n{},1gbit,1gbit\n", level - 1));
    let others = (0..9992).map(|number| format!("s{number},n3,1gbit,1gbit\n"));
    let nodes = format!("n0,,1gbit,12mbit\n{}", String::from_iter(chain.chain(others)));
    let rows = "Ann,10.0.0.0,1gbit,1gbit,n7\nBob,10.0.0.1,1gbit,1gbit,s9991";
    let mut link = Link::new(policy_with_network(&nodes, rows, PLANS), 4096, true);
    assert_near(shares(&mut link, [3000, 600], |_, _| ()), [500, 500]);
}

#[test]
#[ignore = "needs root"]
fn a_node_holds_nobody_in_a_dry_run() {
    let mut policy = tree(1, 1, 1);
    policy.dry_run = true;
    let link = Link::new(policy, 4096, true);
    assert_eq!(link.passes_at(Duration::ZERO, &udp_of_size(v4(0), 1500), 200), 200);
    assert!(link.counted(Reason::DryRun) > 100);
}
