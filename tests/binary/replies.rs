//! `--allow-replies`, with real sockets. The limited host is 192.0.2.1, and its peer 192.0.2.7.

use std::{
    io::{self, Read},
    net::{TcpListener, TcpStream, UdpSocket},
};

use limiter_tests::{
    daemon::wait_for,
    frames::{Frame, fragments, ip, tagged, udp_between, with_extension, with_options},
    server::{Server, assert_says, counted, json, limiter, packets, shell},
    sockets::{PATIENCE, connection, transfer, udp_in},
};

const ATTACH: &str = "attach eth0 --rate 1/hour --capacity 1 --allow-replies";
const ENABLE_IPV6: &str = "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6";

fn host() -> Server {
    let server = Server::start();
    server.add_addresses();
    shell(&format!("{ENABLE_IPV6}; ip address add 2001:db8:ffff::1/64 dev eth0 nodad"));
    server
}

/// Such a peer sends multicast reports of its own, which spoil exact counts of refusals.
fn host_with_ipv6_peer() -> Server {
    let server = host();
    server.on_client(&format!("{ENABLE_IPV6}; ip address add 2001:db8:ffff::7/64 dev eth0 nodad"));
    server
}

/// Keeps the peer silent, as it would answer a query with ARP and an ICMP error.
fn route_to_nowhere() {
    shell(
        "ip neighbour replace 192.0.2.7 lladdr 02:00:00:00:00:09 dev eth0; \
         ip neighbour replace 2001:db8:ffff::7 lladdr 02:00:00:00:00:09 dev eth0",
    );
}

/// An unconnected socket that has asked the peer, and a datagram that answers it.
fn query(peer: &str) -> (UdpSocket, Frame) {
    route_to_nowhere();
    let socket = UdpSocket::bind("[::]:0").unwrap();
    socket.send_to(b"?", (peer, 53)).unwrap();
    let answer = udp_between(ip(peer), 53, socket.local_addr().unwrap().port(), 18);
    (socket, answer)
}

#[test]
#[ignore = "needs root"]
fn a_download_from_a_denied_peer_loses_no_packet_from_handshake_to_close() {
    const SIZE: u64 = 2_000_000;
    for mode in ["native", "generic"] {
        for peer in ["192.0.2.7", "2001:db8:ffff::7"] {
            let server = host_with_ipv6_peer();
            let file = server.file("policy.toml", &format!("deny = '{peer}'"));
            limiter(&format!("attach eth0 --config {file} --allow-replies --mode {mode}"));
            let listener = server.client.run(|| Ok(TcpListener::bind((peer, 80))?)).unwrap();
            let near = TcpStream::connect_timeout(&(ip(peer), 80).into(), PATIENCE).unwrap();
            let (mut far, _) = listener.accept().unwrap();
            near.set_read_timeout(Some(PATIENCE)).unwrap();
            let sender = std::thread::spawn(move || {
                io::copy(&mut io::repeat(0).take(SIZE), &mut far).map(|_| far)
            });
            assert_eq!(io::copy(&mut near.take(SIZE), &mut io::sink()).unwrap(), SIZE);
            // The host has closed first, so the peer's FIN meets what is left of its socket.
            drop(sender.join().unwrap().unwrap());
            wait_for("TIME-WAIT", || shell("ss -Htan"));
            assert_eq!(packets(&json("stats eth0")).1, 0, "{mode} {peer}");
            assert!(counted("reply") > 10);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_source_that_is_being_refused_gets_its_replies_however_they_are_wrapped() {
    let server = host();
    limiter("attach eth0 --rate 1/hour --capacity 5 --allow-replies");
    let (_v4, ipv4) = query("192.0.2.7");
    let (_v6, ipv6) = query("2001:db8:ffff::7");
    let mut frames = Vec::new();
    for (peer, wrapped, answer) in [
        ("192.0.2.7", with_options(&ipv4), ipv4),
        ("2001:db8:ffff::7", with_extension(&ipv6, 60, [0; 7]), ipv6),
    ] {
        frames.extend(vec![udp_between(ip(peer), 53, 9, 18); 50]);
        frames.extend([tagged(&answer, &[0x88a8, 0x8100]), wrapped, answer]);
    }
    server.sender().send_all(&frames);
    assert_eq!((counted("reply"), counted("source_limit")), (6, 90));
}

#[test]
#[ignore = "needs root"]
fn a_datagram_that_answers_no_connection_gains_nothing() {
    let server = host();
    limiter(ATTACH);
    let _silent = UdpSocket::bind("0.0.0.0:50001").unwrap();
    let (asking, _) = query("192.0.2.7");
    let port = asking.local_addr().unwrap().port();
    for (from, to) in [(53, 20_000), (53, 50_001), (54, port), (53, 500)] {
        server.sender().send(&udp_between(ip("192.0.2.7"), from, to, 18), 5);
    }
    assert_eq!((counted("reply"), counted("source_limit")), (0, 19));
}

#[test]
#[ignore = "needs root"]
fn a_client_of_a_server_here_is_no_reply_even_on_an_ephemeral_port() {
    let server = host_with_ipv6_peer();
    limiter("attach eth0 --rate 1000pps --allow-replies");
    for address in ["192.0.2.1:80", "192.0.2.1:50000", "[2001:db8:ffff::1]:50000"] {
        let listener = TcpListener::bind(address).unwrap();
        let address = address.parse().unwrap();
        drop(server.client.run(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?)).unwrap());
        let (mut accepted, _) = listener.accept().unwrap();
        accepted.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(counted("reply"), 0);
}

#[test]
#[ignore = "needs root"]
fn a_ban_stops_replies_even_from_a_source_that_is_denied_too() {
    for denied in ["192.0.2.7", "192.0.2.8"] {
        let server = host();
        let file = server.file("policy.toml", &format!("allow_replies = true\ndeny = '{denied}'"));
        limiter(&format!("attach eth0 --config {file}"));
        let (_socket, answer) = query("192.0.2.7");
        assert_eq!((server.passes(&answer, 5), counted("reply")), (5, 5));
        limiter("ban eth0 192.0.2.7");
        assert_eq!(server.passes(&answer, 5), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn the_setting_is_shown_and_changed_like_any_other() {
    let server = host();
    assert_says(&limiter("attach eth0 --rate 1000pps"), &["at most 12 Mbit/s", "--allow-replies"]);
    assert_says(&limiter("set eth0 --allow-replies"), &["allow_replies: false -> true"]);
    assert_eq!(json("status eth0")["allow_replies"], true);
    assert_says(&limiter("explain eth0 192.0.2.7"), &["replies", "ahead of every rule"]);
    let saved = server.file("saved.toml", &limiter("status eth0 --config"));

    limiter("set eth0 --allow-replies=false");
    let (_socket, answer) = query("192.0.2.7");
    assert_eq!((server.passes(&answer, 5), counted("reply")), (5, 0));
    assert_says(&limiter(&format!("apply eth0 {saved}")), &["~ allow_replies: false -> true"]);
}

#[test]
#[ignore = "needs root"]
fn every_fragment_of_a_reply_passes_and_no_orphan_does() {
    let server = host();
    limiter(ATTACH);
    for peer in ["192.0.2.7", "2001:db8:ffff::7"] {
        let (socket, _) = query(peer);
        let answer = udp_between(ip(peer), 53, socket.local_addr().unwrap().port(), 3000);
        server.sender().send_all(&fragments(&answer, 1, 1200));
        server.sender().send(&fragments(&answer, 2, 1200)[1], 5);
    }
    assert_eq!((counted("reply"), counted("source_limit")), (6, 8));
}

#[test]
#[ignore = "needs root"]
fn a_reply_through_nat64_is_recognised() {
    let server = host();
    shell("ip route add 64:ff9b::/96 via 2001:db8:ffff::7");
    limiter(ATTACH);
    let (_socket, answer) = query("64:ff9b::c633:6407");
    server.sender().send(&answer, 5);
    assert_eq!(counted("reply"), 5);
}

#[test]
#[ignore = "needs root"]
fn the_ports_tell_who_began_a_udp_flow_that_is_older_than_the_attach() {
    let server = host();
    let [serving, downloading] =
        ["0.0.0.0:5000", "0.0.0.0:50000"].map(|it| udp_in(&server.namespace, it));
    let [client, sender] = ["0.0.0.0:40000", "0.0.0.0:443"].map(|it| udp_in(&server.client, it));
    let attach =
        std::thread::spawn(|| limiter("attach eth0 --rate 1/hour --capacity 30 --allow-replies"));
    while !attach.is_finished() {
        sender.send_to(b"data", "192.0.2.1:50000").unwrap();
        downloading.send_to(b"ack", "192.0.2.7:443").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let before = counted("reply");
    serving.send_to(b"tick", "192.0.2.7:40000").unwrap();
    for (from, to) in [(&client, "192.0.2.1:5000"), (&sender, "192.0.2.1:50000")] {
        (0..50).for_each(|_| drop(from.send_to(b"more", to)));
    }
    assert_eq!(counted("reply") - before, 50);
}

#[test]
#[ignore = "needs root"]
fn a_client_from_before_the_attach_is_no_reply_though_its_server_has_stopped_listening() {
    let server = host();
    server.on_client("echo 62000 62000 > /proc/sys/net/ipv4/ip_local_port_range");
    let [far, near] =
        connection(&server.client, "192.0.2.1:2121", &server.namespace, "0.0.0.0:2121");
    limiter("attach eth0 --rate 1000000pps --allow-replies");
    transfer(&far, &near, 100_000);
    assert_eq!(counted("reply"), 0);
}
