use std::process::Stdio;

use limiter_tests::{
    daemon::Daemon,
    frames::{ip, udp, udp_between, udp_of_size, v4},
    server::{Server, assert_says, binary, command, json, limiter, packets, refused, shell},
};
use pcap_file::pcap::PcapReader;

#[test]
#[ignore = "needs root"]
fn a_capture_holds_the_dropped_frames_and_only_those() {
    for mode in ["native", "generic"] {
        let server = Server::start();
        shell("ip link set eth0 mtu 9000");
        server.on_client("ip link set eth0 mtu 9000");
        limiter(&format!("attach eth0 --rate 1/hour --allow 10.0.0.2 --mode {mode}"));
        let jumbo = udp_of_size(v4(1), 8000);
        let broken = udp(v4(3))[..20].to_vec();
        server.sender().send(&jumbo, 2);
        let file = server.file("drops.pcap", "");
        let mut capture = Daemon::start(&mut command(&format!("capture eth0 -w {file} -c 2")));
        capture.wait_for("Capturing");
        assert_says(&refused("capture eth0 -w -"), &["another capture"]);
        server.sender().send_all(&[&udp(v4(2)), &jumbo, &broken]);
        assert!(capture.child.wait().unwrap().success());

        let mut reader = PcapReader::new(std::fs::File::open(&file).unwrap()).unwrap();
        let mut next = || {
            reader
                .next_raw_packet()
                .map(|packet| packet.map(|it| (it.orig_len, it.data.to_vec())).unwrap())
        };
        assert_eq!(
            [next(), next(), next()],
            [Some((8014, jumbo[..1536].to_vec())), Some((20, broken)), None]
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_sampled_at_a_bounded_rate_into_a_pipe_and_still_counted() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 100");
    let (shown, sent) = server.flooded(&udp(ip("192.0.2.66")), || {
        let mut killed = command("capture eth0 -w -")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        killed.kill().and_then(|()| killed.wait()).unwrap();
        shell(&format!(
            "{} capture eth0 -w - --per-second 50 --for 1s | tcpdump -nr -",
            binary().display()
        ))
    });
    assert!((1..=50).contains(&shown.lines().count()), "{shown}");
    assert!(
        shown.lines().all(|line| line.contains("IP 192.0.2.66.40000 > 192.0.2.1.9")),
        "{shown}"
    );
    assert_eq!(packets(&json("stats eth0")["sources"][0]), (100, sent - 100));
}

#[test]
#[ignore = "needs root"]
fn a_capture_can_pick_a_source_a_rule_or_what_passes() {
    let server = Server::start();
    let rules = "allow = '10.0.0.9'
        rule = [{ name = 'ntp', port = 123, action = 'drop' }, { name = 'rest', limit = [{ rate = '1/hour' }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", rules)));
    assert_says(
        &refused("capture eth0 -w - --rule dns"),
        &["no rule named \"dns\"", "\"ntp\", \"rest\""],
    );
    let ntp = udp_between(v4(3), 1, 123, 18);
    let six = udp(ip("2001:db8::1"));
    let flood = udp(v4(1));
    let allowed = udp(v4(9));
    server.sender().send_all(&[&flood, &six]);
    for (flags, expected) in [
        ("--source 10.0.0.2/31", &ntp),
        ("--source 2001:db8::/32", &six),
        ("--rule ntp", &ntp),
        ("--passed", &allowed),
        ("--passed --rule rest", &udp(v4(7))),
        ("--per-second 1000", &flood),
    ] {
        let file = server.file("sample.pcap", "");
        let mut capture =
            Daemon::start(&mut command(&format!("capture eth0 -w {file} -c 1 {flags}")));
        capture.wait_for("Capturing");
        server.sender().send(&flood, 200);
        server.sender().send_all(&[&ntp, &six, &allowed, expected]);
        assert!(capture.child.wait().unwrap().success());
        let mut reader = PcapReader::new(std::fs::File::open(&file).unwrap()).unwrap();
        assert_eq!(&reader.next_raw_packet().unwrap().unwrap().data[..], expected, "{flags}");
    }
}
