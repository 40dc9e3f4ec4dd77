//! Shaping, frame by frame.

mod link_over_tcp;
mod neighbours;
mod over_tcp;
mod peers;
mod tree_over_tcp;
mod with_smp;

use std::time::{Duration, Instant};

use limiter_tests::{
    frames::{changed, udp_of_size, v4},
    server::{ETH, Server, assert_says, json, limiter, network, packets, pins, shell},
    wire::Wire,
};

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
        let sender = Wire::sender(from, ETH);
        let receiver = Wire::ip_receiver(to, ETH);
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
    let sender = server.sender();
    let receiver = Wire::ip_receiver(&server.namespace, ETH);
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
    assert_says(&network(), &["qdisc mq 7:", "qdisc fq ", "dev limiter"]);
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
