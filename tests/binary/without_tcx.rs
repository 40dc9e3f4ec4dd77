//! Before Linux 6.6, where the dispatchers are filters.

use limiter_tests::{
    frames::{udp, v4},
    server::{Server, assert_says, limiter, network, pins, refused, shell},
};

#[test]
#[ignore = "needs root"]
fn the_operator_s_qdiscs_and_filters_stay_as_they_are() {
    let _server = Server::start();
    shell(
        "tc qdisc add dev eth0 root tbf rate 1gbit burst 1m latency 1s && tc qdisc add dev eth0 ingress",
    );
    assert_says(
        &refused("attach eth0 --rate 5pps --direction egress"),
        &["`ingress` qdisc", "clsact"],
    );
    shell("tc qdisc del dev eth0 ingress && tc qdisc add dev eth0 clsact");
    shell("tc filter add dev eth0 egress prio 1 protocol ip bpf bytecode '1,6 0 0 0'");
    let before = network();
    assert_says(&refused("attach eth0 --rate 5pps --direction egress"), &["priority 1"]);
    assert_eq!((network(), pins()), (before, String::new()));

    shell(
        "tc filter del dev eth0 egress && tc filter add dev eth0 egress prio 5 bpf bytecode '1,6 0 0 0'",
    );
    let before = network();
    limiter("attach eth0 --rate 5pps --direction egress");
    limiter("detach eth0");
    assert_eq!(network(), before);
}

#[test]
#[ignore = "needs root"]
fn status_notices_filters_that_were_removed_and_upgrade_restores_them() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --direction egress");
    shell("tc qdisc del dev eth0 clsact");
    assert_says(&refused("status eth0"), &["not protected", "limiter upgrade eth0"]);
    limiter("upgrade eth0");
    limiter("status eth0");
    assert_eq!(server.delivers(&udp(v4(1)), 3), 1);
}

#[test]
#[ignore = "needs root"]
fn status_notices_a_filter_that_went_ahead_and_upgrade_goes_first_again() {
    let server = Server::start();
    shell("tc qdisc add dev eth0 clsact");
    shell("tc filter add dev eth0 egress chain 5 prio 1 bpf bytecode '1,6 0 0 4294967295'");
    limiter("attach eth0 --rate 1/hour --direction egress");
    limiter("status eth0");
    shell("tc filter add dev eth0 egress prio 1 protocol all bpf bytecode '1,6 0 0 4294967295'");
    assert_eq!(server.delivers(&udp(v4(1)), 3), 3);
    assert_says(
        &refused("status eth0"),
        &["the tc filter with handle 0x1 runs before", "limiter upgrade eth0"],
    );
    limiter("upgrade eth0");
    limiter("status eth0");
    assert_eq!(server.delivers(&udp(v4(1)), 3), 1);
}

#[test]
#[ignore = "needs root"]
fn tc_mode_is_refused_with_the_kernel_that_it_needs() {
    let _server = Server::start();
    assert_says(&refused("attach eth0 --rate 5pps --mode tc"), &["no tcx", "Linux 6.6"]);
    assert_eq!(pins(), "");
}
