use std::{io::Write, time::Duration};

use limiter_tests::{
    frames::{ETHERNET_LENGTH, ip, udp, udp_of_size, v4},
    iperf, on_two_cpus,
    server::{Server, assert_says, json, limiter, packets, shell, tun},
};

const MODES: [&str; 2] = ["native", "generic"];

#[test]
#[ignore = "needs root"]
fn a_flooder_is_held_and_everyone_else_is_untouched() {
    for mode in MODES {
        let server = Server::start();
        limiter(&format!("attach eth0 --rate 1/hour --capacity 20 --mode {mode}"));
        let sender = server.sender();
        let receiver = server.receiver();
        let flood = udp(ip("192.0.2.66"));
        let polite = udp(ip("2001:db8::7"));
        sender.send(&flood, 500);
        sender.send(&polite, 20);

        assert_eq!(receiver.drain(), [vec![flood; 20], vec![polite; 20]].concat(), "{mode}");
        let stats = json("stats eth0");
        assert_eq!(packets(&stats), (40, 480));
        assert_eq!(
            stats["sources"][0],
            serde_json::json!({
                "source": "192.0.2.66",
                "passed": {"packets": 20, "bytes": 20 * 46},
                "dropped": {"packets": 480, "bytes": 480 * 46},
            })
        );
        assert_eq!(stats["sources"][1]["source"], "2001:db8::/64");
        assert_eq!(json("status eth0")["mode"], mode);
    }
}

#[test]
#[ignore = "needs root"]
fn one_source_on_two_cpus_gets_one_allowance() {
    for mode in MODES {
        let server = Server::start();
        limiter(&format!("attach eth0 --rate 1/hour --capacity 30000 --mode {mode}"));
        let senders = [server.sender(), server.sender()];
        on_two_cpus(|cpu| senders[cpu].send(&udp(v4(1)), 50_000));
        let stats = json("stats eth0");
        assert_eq!(
            [packets(&stats), packets(&stats["sources"][0])],
            [(30_000, 70_000); 2],
            "{mode}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn an_offender_stays_limited_in_a_crowd_larger_than_the_table() {
    for mode in MODES {
        let server = Server::start();
        limiter(&format!("attach eth0 --rate 1/hour --capacity 5 --max-sources 256 --mode {mode}"));
        let senders = [server.sender(), server.sender()];
        let offender = udp(ip("192.0.2.66"));
        senders[0].send(&offender, 6);
        on_two_cpus(|cpu| {
            let crowd = (0..10_000).flat_map(|n| vec![udp(v4(n * 2 + cpu as u32)); 3]);
            senders[cpu].send_all(&crowd.collect::<Vec<_>>());
        });
        senders[0].send(&offender, 4);
        let stats = json("stats eth0");
        assert_eq!(
            (packets(&stats), packets(&stats["sources"][0])),
            ((60_005, 5), (5, 5)),
            "{mode}"
        );
        assert_eq!(json("status eth0")["table"]["used"], 256);
    }
}

#[test]
#[ignore = "needs root"]
fn changes_under_a_flood_leave_no_gap_and_refill_nothing() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 10");
    let ((), sent) = server.flooded(&udp(v4(1)), || {
        (2..8).for_each(|n| drop(limiter(&format!("set eth0 --rate {n}/day --capacity {n}0"))))
    });
    assert_eq!(packets(&json("stats eth0")), (10, sent - 10));
}

#[test]
#[ignore = "needs root"]
fn a_sharp_cut_in_rate_leaves_no_debt() {
    let server = Server::start();
    limiter("attach eth0 --rate 1Gpps --capacity 100");
    let sender = server.sender();
    let frame = udp(v4(1));
    std::thread::scope(|scope| {
        let change = scope.spawn(|| limiter("set eth0 --rate 100pps"));
        while !change.is_finished() {
            sender.send(&frame, 100);
        }
    });
    std::thread::sleep(Duration::from_millis(100));
    let receiver = server.receiver();
    sender.send(&frame, 5);
    assert_eq!(receiver.drain().len(), 5);
}

#[test]
#[ignore = "needs root"]
fn jumbo_frames_are_charged_in_full() {
    for mode in MODES {
        let server = Server::start();
        shell("ip link set eth0 mtu 9000");
        server.on_client("ip link set eth0 mtu 9000");
        limiter(&format!("attach eth0 --rate 1B/s --capacity 20000 --mode {mode}"));
        server.sender().send(&udp_of_size(v4(1), 9000), 3);
        let stats = json("stats eth0");
        assert_eq!(
            [&stats["passed"]["bytes"], &stats["dropped"]["bytes"]],
            [18_000, 9000],
            "{mode}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_tun_device_is_limited() {
    let _server = Server::start();
    let mut tun = tun();
    limiter("attach tun0 --rate 1/hour --capacity 3");
    for _ in 0..5 {
        tun.write_all(&udp(v4(1))[ETHERNET_LENGTH..]).unwrap();
    }
    assert_eq!(packets(&json("stats tun0")["sources"][0]), (3, 2));
}

#[test]
#[ignore = "needs root"]
fn a_driver_without_native_xdp_falls_back_and_says_so() {
    let _server = Server::start();
    shell("ip link add br0.1 type bridge");
    assert_says(
        &limiter("attach br0.1 --rate 10pps"),
        &["Falling back", "driver", "generic mode", "offload"],
    );
    limiter("detach br0.1");
    assert_says(
        &limiter_tests::server::refused("attach br0.1 --rate 10pps --mode native"),
        &["driver", "--mode generic"],
    );
}

#[test]
#[ignore = "needs root"]
fn one_tcp_flow_gets_close_to_a_byte_limit() {
    let server = Server::start();
    limiter("attach eth0 --rate 20mbit");
    server.add_addresses();
    let megabits = iperf::megabits(&server, 5201, "--time 6");
    assert!((16.0..=21.5).contains(&megabits), "{megabits}");
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_new_sources_is_counted_by_source() {
    let _server = Server::start();
    limiter("attach eth0 --rate 1000pps --capacity 100");
    limiter_tests::baselines::Driver::on_eth0(u32::MAX).send(1_000_000);
    let table = &json("status eth0")["table"];
    assert_eq!(table["bypassed"], 0);
    assert!(table["used"].as_u64().unwrap() > 200_000, "{table}");
}
