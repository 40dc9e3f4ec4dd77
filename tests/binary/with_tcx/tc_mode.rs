//! `--mode tc`.

use std::{io::Write, net::UdpSocket, thread::sleep, time::Duration};

use aya::programs::{TcAttachType::Ingress, XdpMode};
use limiter_tests::{
    baselines::Baseline,
    frames::{
        ETHERNET_LENGTH, SENDER_MAC, arp, changed, fragments, in_tunnel, ip, labelled, tagged, tcp,
        udp, udp_between, udp_carrying, v4,
    },
    server::{
        ETH, Server, assert_says, binary, json, limiter, network, packets, pins, refused, shell,
        tun, warnings,
    },
    wire::{Wire, send_in_segments_of},
};

const TEN: &str = "attach eth0 --rate 1/hour --capacity 10 --mode tc";

const POLICY: &str = "allow = '10.0.0.9'
    deny = '10.0.0.8'
    tunnels = ['198.51.100.1']
    limit = [{ per = 'all', rate = '1/day', capacity = 500, share = 'first-come' }]
    rule = [
        { name = 'query', payload = { offset = 0, hex = '61' }, action = 'drop' },
        { name = 'syn', syn = true, action = 'dscp:cs1', limit = [{ rate = '1/hour', capacity = 3 }] },
        { name = 'dns', port = 53, limit = [{ meter = 'sliding-window', rate = '5/hour' }] },
        { name = 'rest', ban = { after = 12, within = '1m', for = '1h' }, limit = [{ rate = '1/hour', capacity = 4 }] },
    ]";

#[test]
#[ignore = "needs root"]
fn a_policy_gives_the_same_frames_and_counts_as_in_xdp() {
    let query = |source| udp_between(source, 9, 53, 40);
    let mut frames = vec![
        udp(v4(1)),
        udp(v4(8)),
        udp(v4(9)),
        udp(ip("2001:db8::1")),
        tagged(&udp(v4(2)), &[0x8100]),
        labelled(&udp(v4(3)), 2),
        udp_carrying(v4(4), 9, 9, b"a"),
        tcp(v4(5), 80, true, false),
        in_tunnel(ip("198.51.100.1"), Some(0), &query(v4(6))),
        changed(udp(v4(1)), ETHERNET_LENGTH, &[0x44]),
        arp(SENDER_MAC),
    ];
    frames.extend(fragments(&query(v4(7)), 1, 24));
    let [in_xdp, in_tc] = ["native", "tc"].map(|mode| {
        let server = Server::start();
        limiter(&format!("attach eth0 --mode {mode} --config {}", server.file("p.toml", POLICY)));
        let receiver = Wire::ip_receiver(&server.namespace, ETH);
        for _ in 0..20 {
            server.sender().send_all(&frames);
            // Each round has a tick of its own, so the drop cache hides no strike.
            sleep(Duration::from_millis(12));
        }
        let stats = json("stats eth0 --top 20");
        (receiver.drain(), ["reasons", "rules", "sources"].map(|part| stats[part].clone()))
    });
    assert!(in_tc.1[0]["banned"]["packets"].as_u64() > Some(0));
    assert_eq!(in_tc, in_xdp);
}

#[test]
#[ignore = "needs root"]
fn it_runs_between_someone_else_s_xdp_and_tcx_programs_and_the_error_offers_it() {
    let server = Server::start();
    let mut first = Baseline::load("pass_all");
    let last = Baseline::accepting(Ingress);
    first.xdp().attach(ETH, XdpMode::Driver).unwrap();
    let before = network();
    assert_says(&refused("attach eth0 --rate 10pps"), &["pass_all", "--mode tc"]);
    assert_says(&limiter("doctor eth0"), &["pass_all", "--mode tc"]);
    assert_says(&limiter(TEN), &["Attached to eth0 in tc mode"]);
    assert_eq!((server.passes_tc(&udp(v4(1)), 100), first.seen(), last.seen()), (10, 100, 10));
    assert_eq!(json("status eth0")["mode"], "tc");
    assert_says(&limiter("doctor eth0"), &["in tc mode"]);
    assert_says(&refused(TEN), &["already attached"]);
    assert_says(&refused(&format!("{TEN} --pin-dir /sys/fs/bpf/other")), &["--pin-dir"]);
    limiter("detach eth0");
    assert_eq!((server.passes_tc(&udp(v4(1)), 100), first.seen()), (100, 200));
    assert_eq!((network(), pins()), (before, String::new()));
}

#[test]
#[ignore = "needs root"]
fn changes_under_a_flood_keep_buckets_and_counters_even_when_it_has_to_move() {
    let server = Server::start();
    limiter(TEN);
    assert!(!shell("ip link show eth0").contains("xdp"));
    let file = server.file(
        "policy.toml",
        "rule = [{ name = 'default', limit = [{ rate = '1/day', capacity = 10 }] }]",
    );
    let ((), sent) = server.flooded(&udp(v4(1)), || {
        for change in [
            "set eth0 --rate 2/hour --direction both",
            "ban eth0 10.0.0.2",
            "upgrade eth0 --max-sources 1000",
            &format!("apply eth0 {file} --confirm-within 1m"),
            "confirm eth0",
        ] {
            limiter(change);
        }
    });
    assert_eq!(packets(&json("stats eth0")["sources"][0]), (10, sent - 10));
    assert_eq!(server.passes_tc(&udp(v4(2)), 1), 0);

    let _neighbour = Baseline::accepting(Ingress);
    assert_says(&refused("status eth0"), &["accept_all", "on ingress"]);
    limiter("upgrade eth0");
    assert_eq!([1, 2, 3].map(|source| server.passes_tc(&udp(v4(source)), 20)), [0, 0, 10]);
}

#[test]
#[ignore = "needs root"]
fn trials_end_by_themselves() {
    let server = Server::start();
    limiter(&format!("{TEN} --confirm-within 2s"));
    assert_eq!(server.passes_tc(&udp(v4(1)), 20), 10);
    sleep(Duration::from_secs(2));
    assert_eq!(server.passes_tc(&udp(v4(1)), 20), 20);
    assert_says(&refused("status eth0"), &["not confirmed"]);

    limiter(TEN);
    let file = server.file("policy.toml", "deny = '10.0.0.0/8'");
    limiter(&format!("apply eth0 {file} --confirm-within 2s"));
    assert_eq!(server.passes_tc(&udp(v4(1)), 20), 0);
    sleep(Duration::from_secs(2));
    assert_eq!(server.passes_tc(&udp(v4(1)), 20), 10);
}

#[test]
#[ignore = "needs root"]
fn readers_need_no_capability_and_follow_a_rename() {
    let server = Server::start();
    limiter(TEN);
    let capture = server.file("drops.pcap", "");
    server.flooded(&udp(v4(1)), || limiter(&format!("capture eth0 -w {capture} --count 5")));
    assert_eq!(shell(&format!("tcpdump -nr - < {capture} 2> /dev/null")).lines().count(), 5);
    shell("ip link set eth0 down && ip link set eth0 name wan0");
    let powerless = |arguments| {
        let directory = binary().parent().unwrap().display().to_string();
        shell(&format!(
            "cd {directory} && setpriv --bounding-set=-all --inh-caps=-all ./limiter {arguments}"
        ))
    };
    assert_says(&powerless("status"), &["wan0 is protected, in tc mode", "not checked"]);
    powerless("detach wan0");
    assert_eq!(pins(), "");
}

#[test]
#[ignore = "needs root"]
fn a_merged_packet_counts_as_its_segments_and_a_tun_device_is_limited() {
    let server = Server::start();
    server.add_addresses();
    limiter("attach eth0 --rate 1/hour --capacity 25 --mode tc");
    let _receiver = UdpSocket::bind("192.0.2.1:9").unwrap();
    let socket = server.client.run(|| Ok(UdpSocket::bind("192.0.2.7:0")?)).unwrap();
    send_in_segments_of(&socket, 1000);
    for size in [10_000; 20].into_iter().chain([1000; 8]) {
        socket.send_to(&vec![0; size], "192.0.2.1:9").unwrap();
    }
    assert_eq!(packets(&json("stats eth0")["sources"][0]), (25, 183));

    let mut tun = tun();
    limiter("attach tun0 --rate 1/hour --capacity 3 --mode tc");
    (0..5).for_each(|_| tun.write_all(&udp(v4(1))[ETHERNET_LENGTH..]).unwrap());
    assert_eq!(packets(&json("stats tun0")["sources"][0]), (3, 2));
}

/// Attaches in tc mode, and sends each payload as one merged packet of 100-byte datagrams.
fn counts_of_merged(policy: &str, payloads: &[Vec<u8>]) -> (u64, u64) {
    let server = Server::start();
    server.add_addresses();
    shell("ethtool -K eth0 gro on");
    let file = server.file("policy.toml", policy);
    assert!(!warnings(&format!("attach eth0 --config {file} --mode tc")).contains("GRO"));
    let _receiver = UdpSocket::bind("192.0.2.1:9").unwrap();
    let socket = server.client.run(|| Ok(UdpSocket::bind("192.0.2.7:0")?)).unwrap();
    send_in_segments_of(&socket, 100);
    for payload in payloads {
        socket.send_to(payload, "192.0.2.1:9").unwrap();
    }
    packets(&json("stats eth0")["rules"][0])
}

#[test]
#[ignore = "needs root"]
fn a_sliding_window_counts_every_segment_of_a_merged_packet() {
    let policy =
        "rule = [{ name = 'a', limit = [{ meter = 'sliding-window', rate = '25/hour' }] }]";
    let payloads = [10, 10, 10, 5, 1].map(|segments| vec![0; segments * 100]);
    assert_eq!(counts_of_merged(policy, &payloads), (25, 11));
}

#[test]
#[ignore = "needs root"]
fn a_pattern_cannot_hide_in_a_later_segment_or_carry_others_past_a_limit() {
    let of = |letters: &str| letters.bytes().flat_map(|letter| [letter; 100]).collect();
    let payloads = [of("aaaa"), of("bbba"), of("abbb"), of("bbbb")];
    let dropping = "rule = [{ name = 'a', payload = { text = 'a' }, action = 'drop' }]";
    assert_eq!(counts_of_merged(dropping, &payloads), (0, 12));
    let exempting = "rule = [{ name = 'a', payload = { text = 'a' } }]";
    assert_eq!(counts_of_merged(exempting, &payloads), (4, 0));
}

#[test]
#[ignore = "needs root"]
fn it_is_chosen_unasked_where_xdp_would_take_merged_packets_for_one() {
    let server = Server::start();
    shell("ip link add link eth0 name inner type macvlan && ip link set inner up");
    shell("ip address add 192.0.2.1/24 dev inner; echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore");
    server.on_client("ip address add 192.0.2.7/24 dev eth0");
    let attach = "attach inner --rate 1000pps --port 9";
    assert_says(&limiter(attach), &["in tc mode"]);
    let socket = server.client.run(|| Ok(UdpSocket::bind("0.0.0.0:0")?)).unwrap();
    let receiver = UdpSocket::bind("192.0.2.1:9").unwrap();
    send_in_segments_of(&socket, 100);
    socket.send_to(&[0; 2000], "192.0.2.1:9").unwrap();
    receiver.recv(&mut [0]).unwrap();
    assert_eq!(packets(&json("stats inner")["rules"][0]), (20, 0));
    assert_eq!(json("status inner")["warnings"], serde_json::json!([]));
}
