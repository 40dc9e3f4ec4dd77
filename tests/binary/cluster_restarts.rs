//! Bans and unbans while Redis, `serve` and the nodes come and go.

use std::{
    collections::BTreeSet,
    net::{TcpListener, TcpStream},
};

use limiter_tests::{
    cluster::{Node, Redis, nodes},
    daemon::wait_for,
    frames::{udp, v4},
    server::{Server, assert_says, command, json, warnings},
};

use crate::stress::extent;

const LIMIT: &str = "--rate 1000pps --max-sources 64";

fn banned_on(node: &Node) -> BTreeSet<String> {
    let stats = node.within(|| json("stats eth0"));
    stats["bans"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ban| ban["source"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn wait_for_bans(nodes: &[Node], expected: &BTreeSet<String>) {
    for node in nodes {
        wait_for(&format!("{expected:?}"), || format!("{:?}", banned_on(node)));
    }
}

fn attach(node: &Node) {
    node.limiter(&format!("attach eth0 {LIMIT} --state-dir {}", node.server.path("state")));
}

fn saving_nodes<const N: usize>(redis: &Redis) -> [Node; N] {
    let mut nodes = [(); N].map(|()| Node { serve: None, server: Server::start() });
    for node in &mut nodes {
        attach(node);
        node.join(&redis.url());
    }
    nodes
}

fn reboot(node: &mut Node) {
    node.serve = None;
    node.limiter("detach eth0");
    attach(node);
}

#[test]
#[ignore = "needs root"]
fn an_unban_holds_that_was_made_while_serve_or_redis_was_down() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let url = redis.url();
    let mut nodes = saving_nodes::<2>(&redis);
    nodes[0].limiter("ban eth0 10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4");
    wait_for_bans(&nodes, &(1..=4).map(|source| v4(source).to_string()).collect());

    drop(redis);
    nodes[0].limiter("unban eth0 10.0.0.1");
    nodes[0].serve = None;
    nodes[0].limiter("unban eth0 10.0.0.2");
    reboot(&mut nodes[0]);
    nodes[0].limiter("unban eth0 10.0.0.3");
    reboot(&mut nodes[1]);
    let _redis = Redis::start(directory.path(), "");
    nodes.iter_mut().for_each(|node| node.join(&url));
    wait_for_bans(&nodes, &["10.0.0.4".into()].into());
    assert_eq!(
        [1, 2, 3, 4].map(|source| nodes[1].server.passes(&udp(v4(source)), 1)),
        [1, 1, 1, 0]
    );
}

/// limiter-user's own tests try thousands of such schedules on a model of the nodes.
#[test]
#[ignore = "needs root"]
fn nothing_that_was_lifted_comes_back_in_a_random_schedule_of_restarts() {
    for seed in 0..extent(1, 20) {
        let mut random = fastrand::Rng::with_seed(seed);
        let directory = tempfile::tempdir().unwrap();
        let mut redis = Some(Redis::start(directory.path(), ""));
        let url = redis.as_ref().unwrap().url();
        let mut nodes = saving_nodes::<3>(redis.as_ref().unwrap());
        let mut expected: BTreeSet<_> = (1..=8).map(|source| v4(source).to_string()).collect();
        nodes[0].limiter(&format!("ban eth0 {}", Vec::from_iter(expected.clone()).join(" ")));
        wait_for_bans(&nodes, &expected);
        for _ in 0..extent(20, 40) {
            let node = &mut nodes[random.usize(..3)];
            match random.u8(..8) {
                0 => redis = redis.is_none().then(|| Redis::start(directory.path(), "")),
                1 => reboot(node),
                2 => node.serve = None,
                3 | 4 => node.join(&url),
                5 => {
                    let address = v4(random.u32(1..=8)).to_string();
                    node.limiter(&format!("ban eth0 {address}"));
                    expected.insert(address);
                }
                _ => {
                    let Some(address) = random.choice(banned_on(node)) else { continue };
                    // This is refused if a peer's unban has come first.
                    let output = node.within(|| command(&format!("unban eth0 {address}")).output());
                    if output.unwrap().status.success() {
                        expected.remove(&address);
                    }
                }
            }
        }
        let _redis = redis.unwrap_or_else(|| Redis::start(directory.path(), ""));
        nodes.iter_mut().filter(|node| node.serve.is_none()).for_each(|node| node.join(&url));
        // Once each has heard from each other, none has anything more to say.
        for (node, marker) in nodes.iter().zip(100..) {
            node.limiter(&format!("ban eth0 {}", v4(marker)));
            expected.insert(v4(marker).to_string());
        }
        wait_for_bans(&nodes, &expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_ban_that_was_held_back_for_an_ssh_client_takes_effect_once_that_hangs_up() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [first, second] = nodes(LIMIT, &redis.url());
    second.server.add_addresses();
    let listener = second.within(|| TcpListener::bind("192.0.2.1:22").unwrap());
    let bot = second.server.client.run(|| Ok(TcpStream::connect("192.0.2.1:22")?)).unwrap();
    first.limiter("ban eth0 192.0.2.7");
    second.serve().wait_for("connected SSH client 192.0.2.7");
    assert_eq!(banned_on(&second).len(), 0);
    drop((bot, listener));
    wait_for_bans(&[first, second], &["192.0.2.7".into()].into());
}

#[test]
#[ignore = "needs root"]
fn a_node_in_a_dry_run_says_that_the_others_will_drop() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes: [_; 2] = nodes(LIMIT, &redis.url());
    nodes[1].limiter("ban eth0 10.0.0.2");
    wait_for_bans(&nodes, &["10.0.0.2".into()].into());
    nodes[0].limiter("set eth0 --dry-run");
    assert_says(&nodes[0].within(|| warnings("ban eth0 10.0.0.1")), &["dry run", "other nodes"]);
    wait_for_bans(&nodes, &["10.0.0.1".into(), "10.0.0.2".into()].into());
    assert_eq!(nodes.map(|node| node.server.passes(&udp(v4(1)), 1)), [1, 0]);
}
