//! limiter beside other people's tc programs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aya::programs::TcAttachType::Egress;
use limiter_tests::{
    baselines::Baseline,
    frames::{udp, v4},
    server::{
        ETH, Server, assert_says, json, limiter, network, packets, pins, refused, shell, warnings,
    },
    wire::Wire,
};

const TEN: &str = "attach eth0 --rate 1/hour --capacity 10 --direction egress";

fn counted() -> u64 {
    let (passed, dropped) = packets(&json("stats eth0"));
    passed + dropped
}

/// Runs `change` while the server sends, and checks that each frame adds exactly one to `before`.
fn counts_once_during(server: &Server, change: &str, before: u64) {
    let sender = Wire::sender(&server.namespace, ETH);
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let more = (0..5_000_000).take_while(|_| !is_done.load(Relaxed));
            more.map(|_| sender.offer(&udp(v4(1)))).count() as u64
        });
        limiter(change);
        is_done.store(true, Relaxed);
        sending.join().unwrap()
    });
    // The one frame that is between the two dispatchers at the handover can be missed.
    assert!((sent - 1..=sent).contains(&(counted() - before)), "{sent} were sent");
}

#[test]
#[ignore = "needs root"]
fn an_egress_limit_holds_beside_a_program_that_accepts_and_that_gets_what_passes() {
    let server = Server::start();
    let neighbour = Baseline::accepting(Egress);
    limiter(TEN);
    assert_eq!((server.delivers(&udp(v4(1)), 100), neighbour.seen()), (10, 10));
    limiter("status eth0");
    limiter("detach eth0");
    assert_eq!((server.delivers(&udp(v4(1)), 100), neighbour.seen()), (100, 110));
}

#[test]
#[ignore = "needs root"]
fn filters_and_qdiscs_neither_hide_the_limit_nor_stand_in_its_way() {
    let server = Server::start();
    shell("tc qdisc add dev eth0 ingress");
    let before = network();
    limiter(TEN);
    assert_eq!(network(), before);
    shell("tc qdisc del dev eth0 ingress && tc qdisc add dev eth0 clsact");
    shell("tc filter add dev eth0 egress prio 1 protocol all bpf bytecode '1,6 0 0 4294967295'");
    assert_eq!(server.delivers(&udp(v4(1)), 100), 10);
    limiter("status eth0");
    let before = network();
    limiter("detach eth0");
    assert_eq!((network(), pins()), (before, String::new()));
}

#[test]
#[ignore = "needs root"]
fn status_names_a_program_that_went_ahead_and_upgrade_goes_first_again() {
    let server = Server::start();
    limiter(TEN);
    limiter("ban eth0 10.0.0.9");
    let _neighbour = Baseline::accepting(Egress);
    assert_eq!(server.delivers(&udp(v4(1)), 100), 100);
    assert_says(&refused("status eth0"), &["not protected", "accept_all", "limiter upgrade eth0"]);
    assert_says(&limiter("doctor eth0"), &["warning", "accept_all"]);
    assert_says(&limiter("watch eth0 --count 1 --interval 10ms"), &["not protected"]);
    for line in ["stats eth0", "explain eth0 10.0.0.1", "ban eth0 10.0.0.8"] {
        assert_says(&warnings(line), &["not protected", "accept_all"]);
    }
    limiter("upgrade eth0");
    limiter("status eth0");
    assert_eq!(server.delivers(&udp(v4(1)), 100), 10);
    assert_eq!(pins().matches("dispatcher").count(), 1);
}

#[test]
#[ignore = "needs root"]
fn status_notices_a_dispatcher_that_was_removed() {
    let server = Server::start();
    limiter(TEN);
    shell("rm /sys/fs/bpf/limiter/*/dispatcher-*");
    assert_says(&refused("status eth0"), &["were removed", "limiter upgrade eth0"]);
    limiter("upgrade eth0");
    assert_eq!(server.delivers(&udp(v4(1)), 100), 10);
}

mod with_releases {
    use limiter_tests::previous::previous;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn the_filters_of_the_previous_release_hand_over_to_tcx_under_traffic() {
        let server = Server::start();
        let before = network();
        previous(TEN);
        counts_once_during(&server, "upgrade eth0", 0);
        assert_eq!((packets(&json("stats eth0")).0, network()), (10, before));
    }
}
