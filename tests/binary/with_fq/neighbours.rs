//! Delayed traffic, and the rest of the host.

use std::{
    io::Write,
    net::UdpSocket,
    thread::sleep,
    time::{Duration, Instant},
};

use limiter_tests::{
    frames::{ETHERNET_LENGTH, changed, in_pppoe, tagged, udp, v4},
    server::{
        ETH, Server, assert_says, json, limiter, network, packets, pins, refused, shell, tun,
    },
    wire::Wire,
};

/// A burst of 20 gets 12 through, the last of them after a second.
const SHAPED: &str = "--rate 10pps --capacity 2 --action delay --max-delay 1050ms";

const WAIT: Duration = Duration::from_millis(1300);

/// Sends that burst, checks that it is paced, and gives what arrives.
fn burst(send: impl Fn(), receiver: Wire) -> usize {
    let started = Instant::now();
    let mut arrived = 0;
    (0..20).for_each(|_| send());
    while started.elapsed() < WAIT {
        arrived += receiver.drain().len();
        assert!(arrived as u128 <= 2 + started.elapsed().as_millis() / 100, "it was not delayed");
    }
    arrived
}

fn incoming_burst(server: &Server, source: u32) -> usize {
    let sender = server.sender();
    burst(|| sender.offer(&udp(v4(source))), Wire::ip_receiver(&server.namespace, ETH))
}

fn outgoing_burst(server: &Server) -> usize {
    let sender = Wire::sender(&server.namespace, ETH);
    burst(|| sender.offer(&udp(v4(1))), Wire::ip_receiver(&server.client, ETH))
}

fn add_firewall() {
    for hook in ["ingress", "egress"] {
        let chain =
            format!("chain {hook} {{ type filter hook {hook} device eth0 priority 0; counter; }}");
        shell(&format!("nft 'table netdev wall {{ {chain}; }}'"));
    }
}

/// After one burst each way. Outgoing packets meet it before the limit.
#[track_caller]
fn assert_firewall_saw_each_once() {
    assert_says(&shell("nft list chain netdev wall ingress"), &["packets 12 "]);
    assert_says(&shell("nft list chain netdev wall egress"), &["packets 20 "]);
}

#[test]
#[ignore = "needs root"]
fn delayed_traffic_meets_the_firewall_and_xdp_once_each() {
    for mode in ["native", "generic"] {
        let server = Server::start();
        add_firewall();
        limiter(&format!("attach eth0 {SHAPED} --direction both --mode {mode}"));
        assert_eq!((incoming_burst(&server, 1), outgoing_burst(&server)), (12, 12), "{mode}");
        assert_eq!(packets(&json("stats eth0")), (24, 16), "{mode}");
        assert_firewall_saw_each_once();
        shell("nft add rule netdev wall ingress ip saddr 10.0.0.2 drop");
        assert_eq!(incoming_burst(&server, 2), 0, "{mode}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_long_flood_in_generic_mode_gets_the_whole_rate() {
    let server = Server::start();
    limiter("attach eth0 --rate 100pps --capacity 1 --action delay --mode generic");
    let sender = server.sender();
    let receiver = Wire::ip_receiver(&server.namespace, ETH);
    let started = Instant::now();
    while started.elapsed().as_secs() < 2 {
        sender.send(&udp(v4(1)), 3);
        sleep(Duration::from_millis(5));
    }
    let arrived = receiver.drain().len() as u64;
    assert_eq!(arrived, packets(&json("stats eth0")).0);
    assert!(arrived >= 190, "{arrived}");
}

#[test]
#[ignore = "needs root"]
fn a_frame_for_another_host_stays_so_and_bare_ip_packets_reach_their_socket() {
    let server = Server::start();
    server.add_addresses();
    shell("ip link set eth0 address 02:00:00:00:00:09");
    limiter(&format!("attach eth0 {SHAPED}"));
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let port = socket.local_addr().unwrap().port();
    let to_socket = |source: [u8; 4]| limiter_tests::frames::udp_between(source.into(), 9, port, 1);
    let received = || std::iter::from_fn(|| socket.recv(&mut [0; 8]).ok()).count();
    for (last, expected) in [(9, 3), (8, 0)] {
        server.sender().send(&changed(to_socket([192, 0, 2, last]), 0, &[2, 0, 0, 0, 0, last]), 3);
        assert_eq!(received(), expected);
    }

    let mut tun = tun();
    shell("ip address add 10.0.0.1/24 dev tun0");
    limiter(&format!("attach tun0 {SHAPED}"));
    let packet = &to_socket([10, 0, 0, 2])[ETHERNET_LENGTH..];
    (0..20).for_each(|_| tun.write_all(packet).unwrap());
    assert_eq!((received(), &json("stats tun0")["delayed"]["packets"]), (12, &10.into()));
}

#[test]
#[ignore = "needs root"]
fn status_notices_a_queue_that_was_taken_down_and_upgrade_restores_it() {
    let server = Server::start();
    limiter(&format!("attach eth0 {SHAPED}"));
    let index = shell("cat /sys/class/net/eth0/ifindex");
    let damages =
        ["ip link set limiterNr down", "tc qdisc del dev limiterNi root", "ip link del limiterNi"];
    for damage in damages {
        shell(&damage.replace('N', index.trim()));
        assert_says(&refused("status eth0"), &["not protected", "limiter upgrade eth0"]);
        limiter("upgrade eth0");
    }
    assert_eq!(incoming_burst(&server, 1), 12);
    assert_says(&limiter("doctor eth0"), &["the kernel has fq"]);
    assert_says(&refused(&format!("attach lo {SHAPED}")), &["direction egress"]);
}

#[test]
#[ignore = "needs root"]
fn what_comes_through_ipsec_still_meets_its_policy() {
    let server = Server::start();
    server.add_addresses();
    let ends = "src 192.0.2.7 dst 192.0.2.1";
    let tunnel = format!("{ends} proto esp spi 7 mode tunnel");
    let require = |way| {
        format!(
            "ip xfrm state add {tunnel} enc 'ecb(cipher_null)' '' && \
             ip xfrm policy add {ends} proto udp dir {way} tmpl {tunnel}"
        )
    };
    shell(&require("in"));
    server.on_client(&require("out"));
    limiter("attach eth0 --rate 100pps --capacity 1 --action delay --max-delay 1s");
    let receiver = UdpSocket::bind("192.0.2.1:9").unwrap();
    receiver.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let sender = server.client.run(|| Ok(UdpSocket::bind("192.0.2.7:0")?)).unwrap();
    (0..5).for_each(|_| _ = sender.send_to(b"secret", "192.0.2.1:9").unwrap());
    assert_eq!(std::iter::from_fn(|| receiver.recv(&mut [0; 8]).ok()).count(), 5);
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_has_waited_to_leave_meets_the_next_firewall_and_later_filters() {
    let server = Server::start();
    limiter(&format!("attach eth0 {SHAPED} --direction egress"));
    let wall = "type filter hook ingress device eth0 priority 0; ip saddr 10.0.0.1 drop;";
    server.on_client(&format!("nft 'table netdev wall {{ chain in {{ {wall} }}; }}'"));
    assert_eq!(outgoing_burst(&server), 0);
    server.on_client("nft delete table netdev wall");

    shell(
        "ip link add copy up type veth peer name copied && ip link set copied up && tc qdisc replace dev eth0 clsact && \
         tc filter add dev eth0 egress prio 9 matchall action mirred egress mirror dev copy",
    );
    let copies = Wire::ip_receiver(&server.namespace, "copied");
    assert_eq!((outgoing_burst(&server), copies.drain().len()), (12, 12));
}

#[test]
#[ignore = "needs root"]
fn what_waits_to_leave_the_loopback_device_arrives_and_meets_its_firewall() {
    let _server = Server::start();
    shell(
        "ip link set lo up && nft 'table netdev wall { chain in { type filter hook ingress device lo priority 0; counter; }; }'",
    );
    limiter(&format!("attach lo {SHAPED} --direction egress"));
    let socket = UdpSocket::bind("127.0.0.1:9").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let started = Instant::now();
    (0..8).for_each(|_| _ = socket.send_to(b"x", "127.0.0.1:9").unwrap());
    (0..8).for_each(|_| _ = socket.recv(&mut [0]).unwrap());
    assert!(started.elapsed() >= Duration::from_millis(500));
    assert_says(&shell("nft list chain netdev wall in"), &["packets 8 "]);
}

#[test]
#[ignore = "needs root"]
fn a_subscriber_behind_pppoe_or_two_tags_is_delayed_both_ways() {
    let server = Server::start();
    limiter(&format!("attach eth0 {SHAPED} --direction both"));
    for frame in [in_pppoe(&udp(v4(1)), &[0, 0x21]), tagged(&udp(v4(2)), &[0x88a8, 0x8100])] {
        let sender = Wire::sender(&server.namespace, ETH);
        assert_eq!(burst(|| sender.offer(&frame), Wire::receiver(&server.client, ETH)), 12);
        // A packet socket sees each before its wait, and again after it.
        let receiver = server.receiver();
        server.sender().send(&frame, 12);
        let early = receiver.drain().len();
        sleep(WAIT);
        assert!(early < 24 && early + receiver.drain().len() == 24, "{early}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_bridge_under_netfilter_is_refused_with_the_names_of_its_ports() {
    let _server = Server::start();
    shell("ip link add br0 up type bridge && ip link set eth0 master br0");
    assert_says(&refused(&format!("attach br0 {SHAPED}")), &["break NAT", "its ports (eth0)"]);
    limiter(&format!("attach eth0 {SHAPED}"));
}

mod with_tcx {
    use aya::programs::TcAttachType::{Egress, Ingress};
    use limiter_tests::baselines::Baseline;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_program_that_accepts_gets_each_delayed_packet_once() {
        for mode in ["native", "tc"] {
            let server = Server::start();
            let neighbour = Baseline::accepting(Ingress);
            limiter(&format!("attach eth0 {SHAPED} --mode {mode}"));
            assert_eq!((incoming_burst(&server, 1), neighbour.seen()), (12, 12), "{mode}");
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn an_outgoing_packet_that_it_accepts_has_waited() {
        let server = Server::start();
        let neighbour = Baseline::accepting(Egress);
        limiter(&format!("attach eth0 {SHAPED} --direction egress"));
        assert_eq!((outgoing_burst(&server), neighbour.seen()), (12, 12));
    }
}

mod with_releases {
    use limiter_tests::previous::previous;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn the_queue_of_the_previous_release_gives_way_to_one_that_meets_the_firewall() {
        let server = Server::start();
        let before = network();
        add_firewall();
        previous(&format!("attach eth0 {SHAPED} --direction both"));
        limiter("upgrade eth0");
        assert_eq!((incoming_burst(&server, 1), outgoing_burst(&server)), (12, 12));
        assert_firewall_saw_each_once();
        limiter("detach eth0");
        assert_eq!((network(), pins()), (before, String::new()));
    }
}
