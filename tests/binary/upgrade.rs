use std::process::Command;

use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    previous::previous,
    server::{
        Server, assert_says, built, command_of, json, limiter, packets, pins, refusal, refused,
        shell,
    },
};
use limiter_user::attachment::{Attachment, PinRoot};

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

/// A bucket with a total and a ban, a window, and a limit on outgoing traffic.
const EVERY_KIND: &str = "rule = [
    { name = 'window', port = 53, limit = [{ meter = 'sliding-window', rate = '5/hour' }] },
    { name = 'strict', port = 22, ban = { after = 3, within = '1m', for = '1h' }, limit = [{ rate = '1/day' }] },
    { name = 'rest', limit = [{ rate = '1/hour', capacity = 10 }, { per = 'all', rate = '1/day', capacity = 28 }] },
    { name = 'out', direction = 'egress', limit = [{ rate = '1/hour', capacity = 4 }] },
]";

#[test]
#[ignore = "needs root"]
fn the_state_of_the_previous_release_is_taken_over_under_a_flood() {
    for change in ["upgrade eth0", "upgrade eth0 --max-sources 1000", "apply eth0 FILE"] {
        let server = Server::start();
        previous(&format!("attach eth0 --config {}", server.file("old.toml", EVERY_KIND)));
        previous("ban eth0 10.0.1.0/24");
        let to_port = |source, port| udp_between(v4(source), 9, port, 0);
        let outgoing = |times| server.delivers(&udp(v4(7)), times);
        let before = [server.passes(&udp(v4(2)), 6), server.passes(&to_port(3, 53), 3)];
        assert_eq!((before, server.passes(&to_port(4, 22), 5), outgoing(3)), ([6, 3], 1, 3));
        // This binary reads that state as it stands.
        assert_eq!(
            json("stats eth0")["sources"],
            from_json(&previous("stats eth0 --json"))["sources"]
        );
        assert_says(&limiter("explain eth0 10.0.0.2"), &["4 of 10 tokens"]);
        limiter("capture eth0 -w /dev/null --for 10ms");

        let new = server.file("new.toml", &format!("deny = '10.9.0.0/16'\n{EVERY_KIND}"));
        let (_, sent) = server.flooded(&udp(v4(1)), || limiter(&change.replace("FILE", &new)));
        let stats = json("stats eth0");
        assert_eq!(packets(&stats), (6 + 3 + 1 + 3 + 10, 4 + sent - 10), "{change}");
        assert_eq!(packets(&stats["sources"][0]), (10, sent - 10), "{change}");
        assert_eq!([2, 4, 256, 5].map(|source| server.passes(&udp(v4(source)), 20)), [4, 0, 0, 8]);
        assert_eq!((server.passes(&to_port(3, 53), 9), outgoing(3)), (2, 1));

        let older = command_of(&built("limiter-previous"), "status eth0").output();
        assert_says(&refusal(older.unwrap()), &["newer limiter"]);
        previous("detach eth0");
        assert_eq!(pins(), "");
    }
}

#[test]
#[ignore = "needs root"]
fn a_trial_of_the_previous_release_can_be_confirmed() {
    let server = Server::start();
    previous("attach eth0 --rate 1000pps");
    let file = server.file("policy.toml", "deny = '10.0.0.0/8'");
    previous(&format!("apply eth0 {file} --confirm-within 2s"));
    assert_says(&refused("upgrade eth0"), &["on trial"]);
    limiter("confirm eth0");
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
}

fn from_json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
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
