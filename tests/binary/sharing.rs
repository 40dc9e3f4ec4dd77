//! Fair sharing in real time, at rates that a busy machine can pace. `crate::sharing` has the big floods.

use std::time::Duration;

use limiter_tests::{
    cluster::{Redis, nodes},
    floods::{Flood, Workload},
    frames::{ETHERNET_LENGTH, Frame},
    paced::Paced,
    server::{ETH, Server, limiter},
    wire::Wire,
};

const LIMITS: &str = "--rate 100pps --total-rate 1000pps";

/// The total's rate, and also its capacity.
const TOTAL: f64 = 1000.0;

/// Where an IPv4 frame has its source, which its destination follows.
const SOURCE_AT: usize = ETHERNET_LENGTH + 12;

/// The clients send 430 packets a second. Each forged address comes back as they do, so only being
/// known can save them.
fn workload() -> Workload {
    Workload {
        flood_per_second: 10_000,
        known_clients: 50,
        new_clients_per_second: 10,
        calm: 2200,
        length: 3000,
        ..Workload::of(Flood::Repeated(5))
    }
}

fn inbound(server: &Server) -> Paced<impl FnMut(&[Frame])> {
    let sender = server.sender();
    Paced::new(vec![server.receiver()], move |frames| sender.send_all(frames))
}

#[track_caller]
fn assert_shares_fairly(mut link: Paced<impl FnMut(&[Frame])>, before_the_flood: impl Fn()) {
    let workload = workload();
    let outcome = workload.run(&mut |time, frames| {
        if time == Duration::from_millis(workload.calm) {
            before_the_flood();
        }
        link.deliver(frames)
    });
    let (arrived, seconds) = link.since(workload.calm);
    let seen = format!("{outcome:?}: {arrived} in {seconds} s, {} late", link.late);
    println!("{seen}");
    assert!(outcome.known_packets >= 0.97, "{seen}");
    assert!(arrived as f64 <= TOTAL + TOTAL * seconds, "{seen}");
}

#[test]
#[ignore = "needs root"]
fn known_clients_are_served_through_a_forged_flood_and_the_total_is_kept() {
    for mode in ["native", "generic"] {
        let server = Server::start();
        limiter(&format!("attach eth0 {LIMITS} --mode {mode}"));
        assert_shares_fairly(inbound(&server), || {});
    }
}

#[test]
#[ignore = "needs root"]
fn clients_that_were_never_known_lose_to_the_same_flood() {
    let server = Server::start();
    limiter(&format!("attach eth0 {LIMITS}"));
    let mut link = inbound(&server);
    let outcome = Workload { calm: 0, ..workload() }.run(&mut |_, frames| link.deliver(frames));
    println!("{outcome:?}");
    assert!(outcome.known_packets < 0.97, "{outcome:?}");
}

#[test]
#[ignore = "needs root"]
fn known_clients_outlast_a_change_of_the_tables_size() {
    let server = Server::start();
    limiter(&format!("attach eth0 {LIMITS}"));
    assert_shares_fairly(inbound(&server), || {
        limiter("upgrade eth0 --max-sources 65536");
    });
}

#[test]
#[ignore = "needs root"]
fn known_clients_outlast_a_restart_in_mid_flood() {
    let server = Server::start();
    let attach = format!("attach eth0 {LIMITS} --state-dir {}", server.path("state"));
    limiter(&attach);
    let mut link = inbound(&server);
    let workload = Workload { calm: 5000, length: 4000, counted_from: 1500, ..workload() };
    let outcome = workload.run(&mut |time, frames| {
        if time == Duration::from_millis(workload.calm + 1000) {
            for command in ["save eth0", "detach eth0", &attach] {
                limiter(command);
            }
        }
        link.deliver(frames)
    });
    assert!(outcome.known_packets >= 0.99, "{outcome:?}");
}

#[test]
#[ignore = "needs root"]
fn known_clients_get_their_replies_among_those_to_forged_addresses() {
    let server = Server::start();
    limiter(&format!("attach eth0 {LIMITS} --direction egress"));
    let sender = Wire::sender(&server.namespace, ETH);
    let link = Paced::new(vec![Wire::receiver(&server.client, ETH)], |frames| {
        for mut reply in frames.iter().cloned() {
            reply[SOURCE_AT..][..8].rotate_left(4);
            reply[SOURCE_AT + 8..][..4].rotate_left(2);
            sender.offer(&reply);
        }
    });
    assert_shares_fairly(link, || {});
}

#[test]
#[ignore = "needs root"]
fn two_nodes_keep_one_fair_total_under_a_forged_flood() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes = nodes::<2>(LIMITS, &redis.url());
    let senders = nodes.each_ref().map(|node| node.server.sender());
    let receivers = nodes.iter().map(|node| node.server.receiver()).collect();
    // Each source stays with one node, as behind a router that hashes.
    let mut link = Paced::new(receivers, |frames| {
        for frame in frames {
            senders[usize::from(frame[SOURCE_AT + 3] % 2)].send(frame, 1);
        }
    });
    let workload = Workload { flood: Flood::Forged, length: 6000, ..workload() };
    let outcome = workload.run(&mut |_, frames| link.deliver(frames));
    // Until they have heard of each other's first burst, each node may spend the whole capacity.
    let (arrived, seconds) = link.since(workload.calm + workload.counted_from);
    let seen = format!("{outcome:?}: {arrived} in {seconds} s");
    println!("{seen}");
    assert!(arrived as f64 <= TOTAL + TOTAL * seconds, "{seen}");
    assert!(outcome.known_packets >= 0.9, "{seen}");
}
