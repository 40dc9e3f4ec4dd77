//! State that 1f3b79a has pinned, and nodes that still run it.

use limiter_tests::{
    cluster::{Node, Redis},
    daemon::wait_for,
    frames::{udp, v4},
    previous::of_format_4,
    server::{Server, assert_says, built, json, limiter, packets, pins, warnings},
};

use crate::binary::reload::passing;

#[test]
#[ignore = "needs root"]
fn its_state_is_read_as_it_stands_and_taken_over_under_a_flood() {
    let server = Server::start();
    server.file("customers.csv", "name,addresses,down,up\nAnn,10.0.0.5,1mbit,1mbit\n");
    let policy = "customers = 'customers.csv'
                  rule = [{ name = 'all', limit = [{ rate = '1/day', capacity = 10 }] }]";
    let policy = server.file("policy.toml", policy);
    let state = server.path("state");
    let attach = format!("attach eth0 --config {policy} --state-dir {state}");
    of_format_4(&attach);
    of_format_4("ban eth0 10.0.0.2 10.0.0.3 10.0.0.4 --by sshd --reason root --for 1h");
    of_format_4("unban eth0 10.0.0.3");
    of_format_4("set eth0 --allow 10.0.0.4");
    server.sender().send(&udp(v4(5)), 3);
    let usage = || packets(&json("usage eth0")["customers"][0]["up"]);
    assert_eq!((usage(), json("status eth0")["warnings"].to_string()), ((3, 0), "[]".into()));

    let (said, sent) = server.flooded(&udp(v4(1)), || warnings("upgrade eth0"));
    assert_eq!((said, packets(&json("stats eth0"))), (String::new(), (13, sent - 10)));
    for _ in 0..2 {
        assert_eq!((passing(&server, [2, 3, 4]), usage()), ([0, 1, 1], (3, 0)));
        assert_says(&limiter("explain eth0 10.0.0.2"), &["by sshd (root)", "59m"]);
        limiter("detach eth0");
        assert_eq!(pins(), "");
        limiter(&attach);
    }
}

#[test]
#[ignore = "needs root"]
fn bans_and_unbans_are_shared_throughout_a_rolling_upgrade() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [mut old, mut new] = [(); 2].map(|()| Node { serve: None, server: Server::start() });
    old.within(|| of_format_4("attach eth0 --rate 1000pps"));
    old.join_with(&built("limiter-1f3b79a"), &redis.url());
    new.limiter("attach eth0 --rate 1000pps");
    new.join(&redis.url());
    let wait_until = |node: &Node, source, text| {
        wait_for(text, || node.limiter(&format!("explain eth0 {}", v4(source))));
    };
    old.within(|| of_format_4("ban eth0 10.0.0.1 10.0.0.2 --by a"));
    new.limiter("ban eth0 10.0.0.3 10.0.0.4 --by b");
    wait_until(&new, 2, "by a on another node");
    wait_until(&old, 4, "by b on another node");
    assert_eq!(new.within(|| json("status eth0"))["cluster"]["differing_peers"], 0);
    old.within(|| of_format_4("unban eth0 10.0.0.3"));
    new.limiter("unban eth0 10.0.0.1");
    wait_until(&new, 3, "within its limits");
    wait_until(&old, 1, "within its limits");

    old.serve = None;
    old.limiter("unban eth0 10.0.0.4");
    old.join(&redis.url());
    wait_until(&new, 4, "within its limits");
    for node in [&old, &new] {
        assert_eq!(passing(&node.server, [1, 2, 3, 4]), [1, 0, 1, 1]);
    }
}
