//! Shaping. `cargo xtask vm with_fq --nocapture` prints the figures of docs/shaping.md.

use std::time::{Duration, Instant};

use limiter_tests::{
    frames::{changed, udp_of_size, v4},
    iperf::megabits,
    server::{ETH, Server, assert_says, json, limiter, network, packets, pins, shell},
    wire::Wire,
};

const NETEM: &str = "tc qdisc add dev eth0 root netem delay 20ms limit 10000";

/// A server whose acknowledgements take 20 ms.
fn distant_server() -> Server {
    let server = Server::start();
    server.add_addresses();
    shell(NETEM);
    server
}

#[track_caller]
fn assert_rate(what: &str, megabits: f64, least_percent: f64, most_percent: f64) {
    let percent = megabits / 20.0 * 100.0;
    println!("\n{what}: {megabits:.2} Mbit/s, {percent:.1}%");
    assert!((least_percent..=most_percent).contains(&percent), "{what}: {percent}%");
}

#[test]
#[ignore = "needs root"]
fn a_burst_leaves_in_order_at_the_rate_and_the_rest_is_dropped() {
    for direction in ["ingress", "egress"] {
        let server = Server::start();
        limiter(&format!(
            "attach eth0 --rate 10pps --capacity 2 --action delay --max-delay 1050ms --direction {direction}"
        ));
        let (from, to) = if direction == "egress" {
            (&server.namespace, &server.client)
        } else {
            (&server.client, &server.namespace)
        };
        let (sender, receiver) = (Wire::sender(from, ETH), Wire::ip_receiver(to, ETH));
        let frames: Vec<_> = (0..20).map(|n| changed(udp_of_size(v4(1), 100), 60, &[n])).collect();
        let started = Instant::now();
        frames.iter().for_each(|frame| sender.offer(frame));
        let mut arrived = Vec::new();
        while started.elapsed() < Duration::from_millis(1500) {
            arrived.extend(receiver.drain());
            assert!(
                arrived.len() as u128 <= 2 + started.elapsed().as_millis() / 100,
                "{direction}"
            );
        }
        assert_eq!(arrived, frames[..12], "{direction}");
        let stats = json("stats eth0");
        assert_eq!((packets(&stats), &stats["delayed"]["packets"]), ((12, 8), &10.into()));
        assert!(
            (0.45..=0.55).contains(&stats["delayed"]["mean_seconds"].as_f64().unwrap()),
            "{stats}"
        );
        assert_says(&limiter("stats eth0"), &["over a limit, and delayed", "on average"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_thousand_backlogged_sources_displace_nothing() {
    let server = Server::start();
    limiter("attach eth0 --rate 10pps --capacity 1 --action delay --max-delay 2s");
    let (sender, receiver) = (server.sender(), Wire::ip_receiver(&server.namespace, ETH));
    let frames: Vec<_> = (0..20_000).map(|n| udp_of_size(v4(n / 20), 46)).collect();
    sender.send_all(&frames);
    std::thread::sleep(Duration::from_millis(2100));
    assert_eq!(receiver.drain().len(), 20_000);
    assert_eq!(json("stats eth0")["queue"], serde_json::json!({"waiting": 0, "overflowed": 0}));
}

#[test]
#[ignore = "needs root"]
fn detach_restores_a_multi_queue_device_and_changes_keep_the_count() {
    let server = Server::start();
    shell(
        "ip link del eth0 && ip link add eth0 numtxqueues 4 numrxqueues 4 type veth peer name far numtxqueues 4 numrxqueues 4",
    );
    shell("ip link set eth0 up && ip link set far up && tc qdisc add dev eth0 root handle 7: mq");
    let before = network();
    limiter("attach eth0 --rate 100pps --action delay --direction both");
    assert_says(&network(), &["qdisc mq 7:", "qdisc fq 1: dev limiter"]);
    let sender = Wire::sender(&server.namespace, "far");
    for (round, action) in (1..).zip(["drop", "delay", "delay --max-delay 1s"]) {
        limiter(&format!("set eth0 --action {action}"));
        sender.send(&udp_of_size(v4(1), 100), 200);
        let (passed, dropped) = packets(&json("stats eth0"));
        assert_eq!(passed + dropped, round * 200);
    }
    limiter("detach eth0");
    assert_eq!((network(), pins()), (before, String::new()));
}

#[test]
#[ignore = "needs root"]
fn one_shaped_flow_gets_the_limit_as_it_does_under_tbf() {
    let server = distant_server();
    // tbf counts the 14 bytes of Ethernet too.
    server.on_client("tc qdisc add dev eth0 root tbf rate 20186667bit burst 25000 latency 50ms");
    let under_tbf = megabits(&server, 5201, "-t 12");
    assert_rate("tbf", under_tbf, 90.0, 101.0);
    server.on_client("tc qdisc del dev eth0 root");
    limiter("attach eth0 --rate 20mbit --action delay");
    let least = (under_tbf / 20.0 * 100.0 - 1.0).max(95.0);
    // The half percent is the receiver's error in timing ten seconds.
    assert_rate("shaped upload", megabits(&server, 5201, "-t 12"), least, 100.5);
    limiter("set eth0 --direction egress");
    assert_rate("shaped download", megabits(&server, 5201, "-t 12 -R"), 95.0, 100.5);
}

#[test]
#[ignore = "needs root"]
fn sixteen_flows_gain_nothing_and_a_third_source_does_not_wait() {
    let server = distant_server();
    server
        .on_client("ip address add 192.0.2.8/24 dev eth0 && ip address add 192.0.2.9/24 dev eth0");
    limiter("attach eth0 --rate 20mbit --action delay");
    let median_ping = || {
        let replies = server.on_client("ping -c 41 -i 0.1 -I 192.0.2.9 192.0.2.1");
        let mut times: Vec<f64> = replies
            .split("time=")
            .skip(1)
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
            .collect();
        times.sort_by(f64::total_cmp);
        times[20]
    };
    let idle = median_ping();
    let (many, one, busy) = std::thread::scope(|scope| {
        let many = scope.spawn(|| megabits(&server, 5201, "-t 14 -P 16 -B 192.0.2.7"));
        let one = scope.spawn(|| megabits(&server, 5202, "-t 14 -B 192.0.2.8"));
        std::thread::sleep(Duration::from_secs(6));
        let busy = median_ping();
        (many.join().unwrap(), one.join().unwrap(), busy)
    });
    assert_rate("16 flows", many, 95.0, 105.0);
    assert_rate("1 flow beside them", one, 95.0, 105.0);
    println!("ping: {idle} ms idle, {busy} ms meanwhile");
    // Behind either backlog it would wait for tens of milliseconds.
    assert!(busy < idle + 10.0, "{idle} ms, then {busy} ms");
}

#[test]
#[ignore = "needs root"]
fn with_plain_dropping_one_flow_gets_most_of_the_limit() {
    let server = distant_server();
    limiter("attach eth0 --rate 20mbit");
    assert_rate("dropping", megabits(&server, 5201, "-t 12"), 85.0, 104.0);
}

#[test]
#[ignore = "needs root"]
fn a_shallow_bucket_starves_a_flow_that_is_only_dropped() {
    let server = distant_server();
    limiter("attach eth0 --rate 20mbit --capacity 25000");
    assert_rate("dropping, with 10 ms of capacity", megabits(&server, 5201, "-t 8"), 0.0, 85.0);
}
