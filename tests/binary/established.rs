//! The condition `established`, with real sockets. The host is 192.0.2.1, and its peer 192.0.2.7.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
};

use limiter_tests::{
    frames::{ip, tcp, udp_between},
    server::{Server, json, limiter, modes, shell},
    sockets::{PATIENCE, connection, transfer},
};

/// The packets that each rule has counted.
fn counted() -> Vec<u64> {
    let stats = json("stats eth0");
    let packets = |rule: &serde_json::Value| {
        ["passed", "dropped"].map(|verdict| rule[verdict]["packets"].as_u64().unwrap()).iter().sum()
    };
    stats["rules"].as_array().unwrap().iter().map(packets).collect()
}

#[test]
#[ignore = "needs root"]
fn a_connection_goes_on_while_stray_segments_to_its_port_are_dropped() {
    for mode in ["native", "generic"] {
        let server = Server::start();
        server.add_addresses();
        let listener = TcpListener::bind("192.0.2.1:80").unwrap();
        let mut far = server.client.run(|| Ok(TcpStream::connect("192.0.2.1:80")?)).unwrap();
        let (mut near, _) = listener.accept().unwrap();
        let policy = "rule = [
            { name = 'open', direction = 'both', established = true },
            { name = 'stray', protocol = 'tcp', action = 'drop' },
        ]";
        let file = server.file("policy.toml", policy);
        limiter(&format!("attach eth0 --config {file} --mode {mode}"));

        for (syn, ack) in [(false, true), (true, false), (true, true)] {
            server.sender().send(&tcp(ip("192.0.2.7"), 80, syn, ack), 5);
        }
        let mut byte = [0];
        [&near, &far].iter().for_each(|end| end.set_read_timeout(Some(PATIENCE)).unwrap());
        far.write_all(b"?").and_then(|()| near.read_exact(&mut byte)).unwrap();
        near.write_all(b"!").and_then(|()| far.read_exact(&mut byte)).unwrap();
        let [incoming, stray, outgoing] = counted()[..] else { panic!() };
        assert!(incoming > 0 && outgoing > 0 && stray == 15, "{mode}: {:?}", counted());
    }
}

#[test]
#[ignore = "needs root"]
fn a_udp_socket_is_established_with_the_peer_that_it_is_connected_to() {
    let server = Server::start();
    server.add_addresses();
    let policy = "rule = [{ name = 'new', established = false }, { name = 'rest' }]";
    let [_waiting, connected] = [53, 500].map(|port| UdpSocket::bind(("0.0.0.0", port)).unwrap());
    connected.connect("192.0.2.7:4000").unwrap();
    shell("ip neighbour replace 192.0.2.7 lladdr 02:00:00:00:00:09 dev eth0");
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    for (from, to, times) in [(4000, 500, 1), (4001, 500, 10), (4000, 53, 20), (4000, 9, 40)] {
        server.sender().send(&udp_between(ip("192.0.2.7"), from, to, 18), times);
    }
    assert_eq!(counted(), [70, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_connection_to_a_redirected_port_is_established_and_is_no_reply() {
    for mode in modes() {
        let server = Server::start();
        server.add_addresses();
        let rules = "table ip nat { chain in { \
            type nat hook prerouting priority -100; tcp dport 443 redirect to 8443; }; }";
        shell(&format!("nft -f {}", server.file("nat.nft", rules)));
        let policy = "allow_replies = true\nrule = [
            { name = 'new', established = false, limit = [{ rate = '1/hour', capacity = 1 }] },
            { name = 'rest' },
        ]";
        let file = server.file("policy.toml", policy);
        limiter(&format!("attach eth0 --config {file} --mode {mode}"));
        let [far, near] =
            connection(&server.client, "192.0.2.1:443", &server.namespace, "0.0.0.0:8443");
        transfer(&far, &near, 1_000_000);
        let stats = json("stats eth0");
        assert_eq!((counted()[0], &stats["reasons"]["reply"]["packets"]), (1, &0.into()), "{mode}");
        assert_eq!(json("status eth0")["connections"]["accepted"], 1);
    }
}
