use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    server::{Server, assert_says, json, limiter, packets, pins, refused},
};
use limiter_user::attachment::{Attachment, PinRoot};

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

#[test]
#[ignore = "needs root"]
fn a_resize_keeps_the_debts_of_flows_destinations_neighbours_and_limits_over_all() {
    let server = Server::start();
    let policy = "limit = [{ per = 'all', rate = '1/day', capacity = 40, share = 'first-come' }]
        rule = [
            { name = 'flow', port = 1, limit = [{ per = 'flow', rate = '1/day', capacity = 10 }] },
            { name = 'guest', port = 2, limit = [{ per = 'destination', rate = '1/day', capacity = 10 }] },
            { name = 'source', port = 3, limit = [{ rate = '1/day', capacity = 10 }] },
        ]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    let passes = |times| {
        [1, 2, 3, 4].map(|port| server.passes(&udp_between(ip("fe80::1"), 9, port, 0), times))
    };
    assert_eq!(passes(6), [6; 4]);
    limiter("upgrade eth0 --max-sources 1000");
    assert_eq!(passes(9), [4; 4]);
    assert_says(
        &limiter("explain eth0 fe80::1"),
        &["for each flow", "1/day for fe80::1: 0 of 10", "(none)"],
    );
}
