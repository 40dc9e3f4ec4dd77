//! Delayed traffic, and the rest of the host.

use std::{
    io::Write,
    net::UdpSocket,
    thread::sleep,
    time::{Duration, Instant},
};

use limiter_tests::{
    frames::{ETHERNET_LENGTH, changed, udp, v4},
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
    let (started, mut arrived) = (Instant::now(), 0);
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
    let (sender, receiver) = (server.sender(), Wire::ip_receiver(&server.namespace, ETH));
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

mod with_tcx {
    use aya::programs::TcAttachType::{Egress, Ingress};
    use limiter_tests::{baselines::Baseline, server::warnings};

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
    fn an_outgoing_packet_that_it_accepts_is_held_to_the_rate_with_a_warning() {
        let server = Server::start();
        let _neighbour = Baseline::accepting(Egress);
        let warning = warnings(&format!("attach eth0 {SHAPED} --direction egress"));
        assert_says(&warning, &["accept_all", "not delayed"]);
        assert_says(&limiter("status eth0"), &["accept_all", "drop or ecn"]);
        assert_eq!(server.delivers(&udp(v4(1)), 20), 12);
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
