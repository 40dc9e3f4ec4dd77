use std::process::Stdio;

use limiter_tests::{
    daemon::Daemon,
    frames::{ip, udp, udp_of_size, v4},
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
        let (jumbo, broken) = (udp_of_size(v4(1), 8000), udp(v4(3))[..20].to_vec());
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
