use std::{
    io::Write,
    net::{TcpListener, TcpStream, UdpSocket},
};

use limiter_tests::{
    frames::{Frame, changed, udp, udp_between, v4},
    server::{ETH, Server, assert_says, json, limiter, network, packets, pins},
    wire::{Wire, send_in_segments_of},
};

/// From the server's `port` to a client's port 9.
fn reply(client: u8, port: u16) -> Frame {
    changed(udp_between([192, 0, 2, 1].into(), port, 9, 18), 30, &[10, 0, 0, client])
}

/// The frames that reach the client.
fn sent(server: &Server, frame: &Frame, times: usize) -> Vec<Frame> {
    let receiver = Wire::receiver(&server.client, ETH);
    let sender = Wire::sender(&server.namespace, ETH);
    (0..times).for_each(|_| sender.offer(frame));
    receiver.drain()
}

#[test]
#[ignore = "needs root"]
fn each_client_has_its_own_upload_and_download_limit() {
    let server = Server::start();
    let before = network();
    limiter("attach eth0 --rate 1/hour --capacity 3 --direction both --allow 10.0.0.9");
    assert_eq!([1, 2, 9].map(|client| sent(&server, &reply(client, 53), 5).len()), [3, 3, 5]);
    assert_eq!(server.passes(&udp(v4(1)), 4), 3);
    let stats = json("stats eth0");
    assert_eq!((packets(&stats), packets(&stats["rules"][1])), ((14, 5), (6, 4)));
    assert_eq!(
        (&stats["sources"][0]["source"], &stats["sources"][0]["direction"]),
        (&"10.0.0.1".into(), &"egress".into())
    );
    assert_says(&limiter("explain eth0 10.0.0.2"), &["over a limit of the rule default (egress)"]);

    limiter("upgrade eth0 --max-sources 64");
    assert_eq!(sent(&server, &reply(1, 53), 5).len(), 0);
    limiter("set eth0 --direction ingress");
    assert_eq!((sent(&server, &reply(1, 53), 5).len(), network()), (5, before.clone()));
    limiter("set eth0 --direction egress");
    assert_eq!((sent(&server, &reply(1, 53), 5).len(), server.passes(&udp(v4(1)), 5)), (3, 5));
    limiter("detach eth0");
    assert_eq!((network(), pins()), (before, String::new()));
}

#[test]
#[ignore = "needs root"]
fn a_rule_for_both_ways_is_mirrored_and_one_for_egress_is_read_as_written() {
    let server = Server::start();
    let policy = "rule = [
        { name = 'dns', direction = 'both', port = 53, limit = [{ rate = '1/hour' }] },
        { name = 'out', direction = 'egress', to = '10.0.0.2', port = 9, action = 'dscp:cs1', limit = [{ rate = '1/hour' }] },
    ]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    assert_eq!([53, 80].map(|port| sent(&server, &reply(1, port), 3).len()), [1, 3]);
    let classes: Vec<_> = sent(&server, &reply(2, 80), 2).iter().map(|frame| frame[15]).collect();
    assert_eq!(classes, [0, 8 << 2]);
}

#[test]
#[ignore = "needs root"]
fn a_merged_packet_is_charged_for_every_segment() {
    let server = Server::start();
    server.add_addresses();
    limiter("attach eth0 --rate 1gbit --direction egress");
    let socket = UdpSocket::bind("192.0.2.1:0").unwrap();
    send_in_segments_of(&socket, 1000);
    let _receiver = server.client.run(|| Ok(UdpSocket::bind("192.0.2.7:9")?)).unwrap();
    socket.send_to(&[0; 9500], "192.0.2.7:9").unwrap();
    let passed = || json("stats eth0")["rules"][0]["passed"].clone();
    assert_eq!(passed(), serde_json::json!({"packets": 10, "bytes": 9500 + 10 * 28}));

    let listener = server.client.run(|| Ok(TcpListener::bind("192.0.2.7:9")?)).unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.write_all(&[0; 10_000]).unwrap();
    // A SYN with 20 bytes of options, an acknowledgement, and seven segments.
    assert_eq!(
        passed(),
        serde_json::json!({"packets": 10 + 9, "bytes": 9780 + 60 + 10_000 + 8 * 52})
    );
}

#[test]
#[ignore = "needs root"]
fn an_unconfirmed_egress_limit_gives_way_too() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    let file = server.file(
        "policy.toml",
        "rule = [{ name = 'a', direction = 'egress', limit = [{ rate = '1/day' }] }]",
    );
    limiter(&format!("apply eth0 {file} --confirm-within 3s"));
    assert_eq!(sent(&server, &reply(1, 53), 3).len(), 1);
    std::thread::sleep(std::time::Duration::from_secs(3));
    server.passes(&udp(v4(1)), 1);
    assert_eq!(sent(&server, &reply(1, 53), 3).len(), 3);
}
