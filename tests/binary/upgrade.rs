use std::process::Command;

use limiter_tests::{
    frames::{udp, v4},
    server::{Server, assert_says, built, json, limiter, packets, pins, refusal, refused, shell},
};
use limiter_user::kernel::{Attachment, PinRoot};

#[test]
#[ignore = "needs root"]
fn the_state_of_the_first_release_is_taken_over_under_a_flood() {
    for options in ["", "--max-sources 1000"] {
        let server = Server::start();
        let first = built("limiter-first");
        shell(&format!(
            "{} attach eth0 --rate 1/hour --capacity 10 --allow 10.0.0.9",
            first.display()
        ));
        assert_eq!(server.passes(&udp(v4(2)), 6), 6);
        assert_says(&limiter("status eth0"), &["1/hour", "limiter upgrade eth0"]);
        assert_says(&refused("capture eth0 -w -"), &["limiter upgrade eth0"]);

        let (_, sent) = server.flooded(&udp(v4(1)), || limiter(&format!("upgrade eth0 {options}")));
        let stats = json("stats eth0");
        assert_eq!((packets(&stats), packets(&stats["sources"][0]).0), ((16, sent - 10), 10));
        assert_eq!([2, 9].map(|source| server.passes(&udp(v4(source)), 20)), [4, 20]);
        limiter("ban eth0 10.0.0.3");
        assert_eq!(server.passes(&udp(v4(3)), 1), 0);

        let older = Command::new(&first).args(["status", "eth0"]).output().unwrap();
        assert_says(&refusal(older), &["newer limiter"]);
        shell(&format!("{} detach eth0", first.display()));
        assert_eq!(pins(), "");
    }
}

#[test]
#[ignore = "needs root"]
fn resizing_under_a_flood_keeps_buckets_bans_and_counters() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 10 --total-rate 2000/day --max-sources 4096");
    limiter("ban eth0 10.0.1.1");
    (1..=100).for_each(|source| {
        server.sender().send(&udp(v4(source)), if source % 2 == 0 { 7 } else { 13 })
    });
    let before = json("stats eth0 --top 100")["sources"].clone();
    let ((), sent) = server.flooded(&udp(v4(0)), || {
        for size in [100_000, 1024, 4096, 4096] {
            limiter(&format!("upgrade eth0 --max-sources {size}"));
            assert_eq!(json("status eth0")["table"]["slots"], size);
        }
    });
    let stats = json("stats eth0 --top 101");
    assert_eq!(packets(&stats), (860, 150 + sent - 10));
    assert_eq!(packets(&stats["sources"][0]), (10, sent - 10));
    assert_eq!(stats["sources"].as_array().unwrap()[1..], before.as_array().unwrap()[..]);
    assert_eq!([1, 2, 257].map(|source| server.passes(&udp(v4(source)), 10)), [0, 3, 0]);
    assert_says(&limiter("explain eth0 10.0.9.9"), &["all sources: 1137."]);
    assert_eq!(pins().lines().filter(|pin| pin.ends_with("/table")).count(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_smaller_table_keeps_the_offenders() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 10");
    server.sender().send(&udp(v4(0)), 11);
    server.sender().send_all(&(1..5000).map(|source| udp(v4(source))).collect::<Vec<_>>());
    limiter("upgrade eth0 --max-sources 64");
    assert_eq!(server.passes(&udp(v4(0)), 1), 0);
}

#[test]
#[ignore = "needs root"]
fn a_newer_format_is_refused_and_can_still_be_detached() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour");
    let root = PinRoot::new("/sys/fs/bpf/limiter".into());
    let program = Attachment::open(&root, "eth0").unwrap().state.program_id;
    let pin = pins()
        .lines()
        .find(|pin| pin.ends_with(&format!("{program}/manifest")))
        .unwrap()
        .to_owned();
    let mut manifest = aya::maps::Array::<_, u64>::try_from(aya::maps::Map::Array(
        aya::maps::MapData::from_pin(pin).unwrap(),
    ))
    .unwrap();
    for (index, word) in
        (0..).zip([16, u64::from_ne_bytes(*b"{\"format"), u64::from_ne_bytes(*b"\":99999}")])
    {
        manifest.set(index, word, 0).unwrap();
    }
    for line in ["upgrade eth0", "status eth0", "set eth0 --rate 5pps"] {
        assert_says(&refused(line), &["newer limiter", "format 99999", "limiter detach"]);
    }
    assert_eq!(server.passes(&udp(v4(1)), 2), 1);
    limiter("detach eth0");
    assert_eq!(pins(), "");
}
