//! Bans across a cluster: their owners, and storms of them.

use std::time::{Duration, Instant};

use limiter_tests::{
    cluster::{Node, Redis, nodes},
    daemon::wait_for,
    frames::{udp, udp_between, v4},
    server::{assert_says, fed, json, lines_of},
};

const LIMIT: &str = "--rate 1000pps";

const STRICT: &str = "rule = [{ name = 'a', ban = { after = 1, within = '1m', for = '1h' }, \
                      limit = [{ rate = '1/day' }] }]";

fn strict_nodes(redis: &Redis, directory: &std::path::Path) -> [Node; 2] {
    let policy = directory.join("policy.toml");
    std::fs::write(&policy, STRICT).unwrap();
    nodes(&format!("--config {}", policy.display()), &redis.url())
}

fn get_banned(node: &Node, sources: std::ops::Range<u32>) {
    let frames: Vec<_> = sources.flat_map(|source| [udp(v4(source)), udp(v4(source))]).collect();
    node.server.sender().send_all(&frames);
}

#[track_caller]
fn wait_until(node: &Node, source: u32, text: &str) -> String {
    wait_for(text, || node.limiter(&format!("explain eth0 {}", v4(source))))
}

#[test]
#[ignore = "needs root"]
fn owners_and_reasons_spread_and_no_owner_lifts_anothers_ban() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [first, second] = nodes(LIMIT, &redis.url());
    first.limiter("ban eth0 10.0.0.1 --by fail2ban --reason sshd");
    second.limiter("ban eth0 10.0.0.1 --by crowdsec --for 1h");
    wait_until(&first, 1, "also banned by crowdsec on another node");
    wait_until(&second, 1, "by fail2ban on another node (sshd)");

    first.limiter("unban eth0 10.0.0.1 --by fail2ban");
    wait_until(&second, 1, "10.0.0.1 is banned by crowdsec.");
    assert_eq!([&first, &second].map(|node| node.server.passes(&udp(v4(1)), 1)), [0, 0]);
    first.limiter("unban eth0 10.0.0.1 --by crowdsec");
    wait_until(&second, 1, "within its limits");
}

#[test]
#[ignore = "needs root"]
fn a_narrow_ban_stays_narrow_on_other_nodes_and_is_lifted_from_any() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let policy = directory.path().join("policy.toml");
    std::fs::write(&policy, STRICT.replace("name = 'a',", "name = 'a', port = 9,")).unwrap();
    let [first, second] = nodes(&format!("--config {}", policy.display()), &redis.url());
    get_banned(&first, 1..2);
    first.limiter("ban eth0 10.0.0.2 --rule a");
    for source in [1, 2] {
        wait_until(&second, source, "by another node, for the rule a only");
        let passes = |port| second.server.passes(&udp_between(v4(source), 9, port, 18), 1);
        assert_eq!([9, 22].map(passes), [0, 1]);
    }
    second.limiter("unban eth0 10.0.0.0/24");
    wait_for("[]", || first.within(|| json("stats eth0")["bans"].to_string()));
}

#[test]
#[ignore = "needs root"]
fn a_local_unban_leaves_what_the_same_owner_has_banned_elsewhere() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [first, second] = nodes(LIMIT, &redis.url());
    first.limiter("ban eth0 10.0.0.1 --by jail");
    second.limiter("ban eth0 10.0.0.2 --by jail");
    wait_until(&first, 2, "is banned");
    wait_until(&second, 1, "is banned");
    first.limiter("unban eth0 0.0.0.0/0 --by jail --local");
    wait_until(&second, 1, "within its limits");
    assert_eq!([&first, &second].map(|node| node.server.passes(&udp(v4(2)), 1)), [0, 0]);
}

/// Stops these nodes' `serve`, and takes from Redis what would linger there for some seconds.
fn stop(nodes: &mut [Node], redis: &Redis) {
    nodes.iter_mut().for_each(|node| node.serve = None);
    redis.run("flushall");
}

#[test]
#[ignore = "needs root"]
fn a_ban_outlasts_the_node_that_made_it_and_a_restart_of_the_others() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let mut nodes: [_; 3] = nodes(LIMIT, &redis.url());
    stop(&mut nodes[2..], &redis);
    nodes[0].limiter("ban eth0 10.0.0.1");
    wait_until(&nodes[1], 1, "is banned");
    stop(&mut nodes, &redis);
    nodes[2].limiter("ban eth0 10.0.0.1 --by fail2ban --for 1m");
    for node in &mut nodes[1..] {
        node.join(&redis.url());
    }
    for node in &nodes[1..] {
        assert_says(&wait_until(node, 1, "also banned by fail2ban"), &["by another node"]);
    }
}

#[test]
#[ignore = "needs root"]
fn the_later_word_wins_when_a_node_comes_back_from_a_reboot() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [mut away, other] = nodes(LIMIT, &redis.url());
    let state = format!("--state-dir {}", away.server.path("state"));
    away.limiter(&format!("save eth0 {state}"));
    away.limiter("ban eth0 10.0.0.1 10.0.0.2 10.0.0.3 --by a");
    wait_until(&other, 1, "is banned");
    away.limiter("unban eth0 10.0.0.1 --by a");
    wait_until(&other, 1, "within its limits");

    away.serve = None;
    away.limiter("detach eth0");
    other.limiter("unban eth0 10.0.0.2 --by a");
    away.limiter(&format!("attach eth0 {LIMIT} {state}"));
    away.limiter("ban eth0 10.0.0.1 --by a");
    away.join(&redis.url());
    wait_until(&away, 2, "within its limits");
    wait_until(&other, 1, "by a on another node");
    for own in [1, 3] {
        assert_says(&away.limiter(&format!("explain eth0 {}", v4(own))), &["is banned by a."]);
    }
}

#[test]
#[ignore = "needs root"]
fn every_node_keeps_the_bans_of_every_owner() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let mut nodes: [_; 2] = nodes(LIMIT, &redis.url());
    stop(&mut nodes, &redis);
    nodes[1].limiter("ban eth0 10.0.0.1 --by oldest");
    (1..=8).for_each(|owner| drop(nodes[0].limiter(&format!("ban eth0 10.0.0.1 --by t{owner}"))));
    nodes.iter_mut().for_each(|node| node.join(&redis.url()));
    assert_says(&wait_until(&nodes[1], 1, "by t8"), &["oldest"]);
    assert_says(&wait_until(&nodes[0], 1, "by oldest"), &["t1", "t8"]);
    nodes[0].limiter("unban eth0 10.0.0.1");
    wait_until(&nodes[1], 1, "within its limits");

    nodes[0].serve = None;
    nodes[0].join(&redis.url());
    nodes[1].limiter("ban eth0 10.0.0.2");
    wait_until(&nodes[0], 2, "is banned");
    assert_says(&nodes[0].limiter("explain eth0 10.0.0.1"), &["within its limits"]);
}

#[test]
#[ignore = "needs root"]
fn a_storm_of_automatic_bans_spreads_and_holds_up_neither_limits_nor_bans_by_hand() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes = strict_nodes(&redis, directory.path());
    get_banned(&nodes[0], 0..35_000);
    get_banned(&nodes[1], 35_000..70_000);
    let started = Instant::now();
    for node in &nodes {
        while node.within(|| json("stats eth0"))["bans"].as_array().unwrap().len() < 69_900 {
            assert!(started.elapsed() < Duration::from_secs(60), "{}", node.serve().log());
        }
    }
    nodes[0].within(|| assert!(fed("ban eth0 -", &lines_of(100_000..170_000)).status.success()));
    wait_until(&nodes[1], 169_999, "by another node");
    nodes[0].limiter(&format!("unban eth0 {}", v4(50_000)));
    wait_until(&nodes[1], 50_000, "is over a limit");
    for node in &nodes {
        let log = node.serve().log();
        let since_they_met = log.split_once("in a cluster of 2").unwrap().1;
        for fault in ["limits are local", "in a cluster of", "not shared", "no room"] {
            assert!(!since_they_met.contains(fault), "{log}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_automatic_ban_that_is_evicted_stays_on_the_other_nodes_and_comes_back_from_them() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [flooded, other] = strict_nodes(&redis, directory.path());
    // The kernel evicts nothing that waits on another CPU's list of new entries.
    limiter_tests::pin_to_cpu(0);
    get_banned(&flooded, 1..2);
    wait_until(&other, 1, "by another node");
    get_banned(&flooded, 2..140_000);
    wait_until(&flooded, 1, "by another node");
    flooded.limiter("ban eth0 10.200.0.1");
    wait_for("is banned", || other.limiter("explain eth0 10.200.0.1"));
    assert_says(&other.limiter("explain eth0 10.0.0.1"), &["by another node"]);
}
