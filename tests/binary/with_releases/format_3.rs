//! State that the first release, 7c2959b, has pinned.

use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    previous::previous,
    server::{Server, assert_says, banned, json, limiter, network, packets, pins, refused},
    strace::{Step, steps_of},
};

use crate::{
    binary::reload::{passing, with_lists},
    stress::extent,
};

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
        for report in ["status eth0", "stats eth0", "explain eth0 10.0.0.2", "capture eth0 -w -"] {
            assert_says(&refused(report), &["earlier limiter", "limiter upgrade eth0"]);
        }

        let new = server.file("new.toml", &format!("deny = '10.9.0.0/16'\n{EVERY_KIND}"));
        let (_, sent) = server.flooded(&udp(v4(1)), || limiter(&change.replace("FILE", &new)));
        let stats = json("stats eth0");
        assert_eq!(packets(&stats), (6 + 3 + 1 + 3 + 10, 4 + sent - 10), "{change}");
        assert_eq!(packets(&stats["sources"][0]), (10, sent - 10), "{change}");
        assert_eq!([2, 4, 256, 5].map(|source| server.passes(&udp(v4(source)), 20)), [4, 0, 0, 8]);
        assert_eq!((server.passes(&to_port(3, 53), 9), outgoing(3)), (2, 1));

        limiter("detach eth0");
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

#[test]
#[ignore = "needs root"]
fn a_ban_takes_over_the_bans_of_the_previous_release() {
    let server = Server::start();
    previous("attach eth0 --rate 1000pps");
    previous("ban eth0 10.0.0.1 --for 1h");
    previous("ban eth0 2001:db8::/32");
    limiter("ban eth0 10.0.0.1 10.0.0.2 --by script --for 1m");
    limiter("unban eth0 10.0.0.1 --by script");
    assert_says(&limiter("explain eth0 10.0.0.1"), &["by hand", "59m"]);
    let sources = [v4(1), v4(2), ip("2001:db8::1"), v4(3)];
    assert_eq!(sources.map(|source| server.passes(&udp(source), 1)), [0, 0, 0, 1]);
    assert!(!pins().contains("manual-bans"));
}

#[test]
#[ignore = "needs root"]
fn the_lists_of_the_previous_release_are_reloaded() {
    let server = Server::start();
    previous(&with_lists(&server));
    server.file("a.txt", "10.0.0.3\n");
    server.file("b.txt", "");
    assert_says(&refused("reload eth0"), &["b.txt"]);
    assert_eq!(passing(&server, [1, 2, 3]), [1, 0, 0]);
}

#[test]
#[ignore = "needs root"]
fn the_lists_of_the_previous_release_are_saved() {
    let server = Server::start();
    let attach = with_lists(&server);
    let state = server.path("state");
    previous(&attach);
    server.file("a.txt", "");
    limiter(&format!("save eth0 --state-dir {state}"));
    limiter("detach eth0");
    limiter(&format!("{attach} --state-dir {state}"));
    assert_eq!(passing(&server, [1, 2, 3]), [0, 0, 1]);
}

#[test]
#[ignore = "needs root"]
fn the_bans_of_the_previous_release_can_be_saved() {
    let server = Server::start();
    let state = format!("--state-dir {}", server.path("state"));
    previous("attach eth0 --rate 10pps");
    previous("ban eth0 10.0.0.1 --for 1h");
    previous("ban eth0 10.0.0.2");
    assert_says(&refused("save eth0"), &["--state-dir"]);
    limiter(&format!("save eth0 {state}"));
    limiter("ban eth0 10.0.0.3");
    limiter("detach eth0");
    limiter(&format!("attach eth0 --rate 10pps {state}"));
    assert_eq!(passing(&server, [1, 2, 3, 4]), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_conversion_that_is_killed_or_fails_leaves_every_limit_in_force_and_can_be_finished() {
    const UPGRADE: &str = "upgrade eth0";
    let server = Server::start();
    let before = network();
    let prepare = || {
        previous(&format!(
            "attach eth0 --max-sources 64 --config {}",
            server.file("old.toml", EVERY_KIND)
        ));
        previous("ban eth0 10.0.1.0/24");
        assert_eq!((server.passes(&udp(v4(1)), 11), server.delivers(&udp(v4(7)), 5)), (10, 4));
    };
    let assert_in_force = |step: &Step| {
        let passing = [1, 256].map(|source| server.passes(&udp(v4(source)), 1));
        assert_eq!((passing, server.delivers(&udp(v4(7)), 1)), ([0, 0], 0), "{step:?}");
    };
    prepare();
    let mut steps = steps_of(UPGRADE, "/var/lib");
    steps.retain(|step| step.is_lasting);
    limiter("detach eth0");
    for step in steps.iter().step_by(extent(steps.len() / 6, 1)) {
        for fault in [Step::kill, Step::fail] {
            prepare();
            fault(step, UPGRADE);
            assert_in_force(step);
            limiter(UPGRADE);
            assert_in_force(step);
            assert_eq!((banned("eth0"), pins().contains("manual-bans")), (1, false), "{step:?}");
            limiter("detach eth0");
            assert_eq!((pins(), network()), (String::new(), before.clone()), "{step:?}");
        }
    }
}
