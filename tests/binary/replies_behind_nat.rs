//! Replies and `established` for a container behind masquerade, with real TCP and UDP.

use limiter_tests::{
    gateway::Gateway,
    server::{assert_says, counted, json, limiter, modes, packets, shell},
    sockets::{ask, connection, datagrams, transfer, udp_in},
};

/// Room for an unknown source's first few packets, and no more.
const ATTACH: &str = "attach eth0 --rate 1/hour --capacity 10 --allow-replies";

fn dropped() -> u64 {
    packets(&json("stats eth0")).1
}

#[test]
#[ignore = "needs root"]
fn a_container_loses_nothing_of_a_download_or_of_a_udp_answer() {
    for mode in modes() {
        let Gateway { server, container } = Gateway::start();
        limiter(&format!("{ATTACH} --mode {mode}"));
        let [near, far] = connection(&container, "192.0.2.7:80", &server.client, "0.0.0.0:80");
        transfer(&far, &near, 5_000_000);
        let near = udp_in(&container, "0.0.0.0:0");
        let far = udp_in(&server.client, "0.0.0.0:53");
        let outside = ask(&near, "192.0.2.7:53", &far);
        assert_eq!((datagrams(&far, outside, &near, 30), dropped()), (30, 0), "{mode}");
        assert_eq!(json("status eth0")["connections"]["opened"], 2);
    }
}

#[test]
#[ignore = "needs root"]
fn an_unknown_source_at_a_published_port_is_limited_however_it_is_answered() {
    let Gateway { server, container } = Gateway::start();
    limiter(ATTACH);
    let [far, near] = connection(&server.client, "192.0.2.1:8080", &container, "0.0.0.0:80");
    transfer(&near, &far, 10);
    let near = udp_in(&container, "0.0.0.0:80");
    let far = udp_in(&server.client, "0.0.0.0:0");
    let unknown = ask(&far, "192.0.2.1:8080", &near);
    assert_eq!(datagrams(&near, unknown, &far, 5), 5);
    assert!(datagrams(&far, "192.0.2.1:8080".parse().unwrap(), &near, 100) < 10);
    assert_eq!(counted("reply"), 0);
}

#[test]
#[ignore = "needs root"]
fn a_denied_peer_answers_a_container_and_its_errors_pass() {
    let Gateway { server, container } = Gateway::start();
    let file = server.file("policy.toml", "allow_replies = true\ndeny = '192.0.2.7'");
    limiter(&format!("attach eth0 --config {file}"));
    assert_says(&container.run(|| Ok(shell("ping -c 3 -i 0.01 192.0.2.7"))).unwrap(), &["3 rec"]);
    let socket = udp_in(&container, "0.0.0.0:0");
    socket.connect("192.0.2.7:9").and_then(|()| socket.send(b"?")).unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
    assert_eq!((counted("reply"), dropped()), (4, 0));
    assert_says(&server.on_client("ping -c 1 -W 0.2 192.0.2.1 || true"), &["0 received"]);
}

#[test]
#[ignore = "needs root"]
fn connections_that_were_open_before_go_on_through_an_attach_a_trial_and_an_upgrade() {
    let Gateway { server, container } = Gateway::start();
    let host = &server.namespace;
    let peer = &server.client;
    let opened = [
        connection(&container, "192.0.2.7:80", peer, "0.0.0.0:80"),
        connection(host, "192.0.2.7:81", peer, "0.0.0.0:81"),
    ];
    let accepted = [
        connection(peer, "192.0.2.1:8080", &container, "0.0.0.0:80"),
        connection(peer, "192.0.2.1:82", host, "0.0.0.0:82"),
    ];
    let near = udp_in(&container, "0.0.0.0:0");
    let far = udp_in(peer, "0.0.0.0:53");
    let outside = ask(&near, "192.0.2.7:53", &far);
    let policy = "allow_replies = true
        rule = [{ name = 'open', established = true }, { name = 'rest', action = 'drop' }]";
    let file = server.file("policy.toml", policy);
    let other = server.file("other.toml", "deny = '198.51.100.1'");
    for commands in [
        &[format!("attach eth0 --config {file}")][..],
        &["upgrade eth0".into()],
        &[format!("apply eth0 {other}"), format!("apply eth0 {file} --confirm-within 60s")],
    ] {
        commands.iter().for_each(|command| drop(limiter(command)));
        let replies = counted("reply");
        accepted.iter().for_each(|[far, near]| transfer(far, near, 100_000));
        assert_eq!(counted("reply"), replies, "{commands:?}");
        opened.iter().for_each(|[near, far]| transfer(far, near, 100_000));
        assert_eq!((datagrams(&far, outside, &near, 20), dropped()), (20, 0), "{commands:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_plan_holds_on_a_forwarded_connection_and_not_on_one_of_the_router() {
    let Gateway { server, container } = Gateway::start();
    server.file("customers.csv", "name,addresses,down,up\nanna,192.0.2.7,1gbit,1gbit");
    let policy = "allow_replies = true\ncustomers = 'customers.csv'
        rule = [{ name = 'plans', direction = 'both', limit = [{ per = 'customer', rate = '1gbit' }] }]";
    let earlier = connection(&container, "192.0.2.7:79", &server.client, "0.0.0.0:79");
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    let later = connection(&container, "192.0.2.7:80", &server.client, "0.0.0.0:80");
    [earlier, later].iter().for_each(|[near, far]| transfer(far, near, 100_000));
    assert_eq!(counted("reply"), 0);
    let [near, far] = connection(&server.namespace, "192.0.2.7:81", &server.client, "0.0.0.0:81");
    transfer(&far, &near, 100_000);
    assert!(counted("reply") > 0);
}
