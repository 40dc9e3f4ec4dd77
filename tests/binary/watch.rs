use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use limiter_tests::{
    frames::{ip, udp, v4},
    server::{Server, assert_says, command, limiter, pins},
    terminal::Terminal,
};
use serde_json::Value;

/// Runs `work` while 192.0.2.66 floods a limit of 100 pps.
fn during_a_flood<T>(work: impl FnOnce() -> T) -> T {
    let server = Server::start();
    limiter("attach eth0 --rate 100pps --capacity 10");
    let (sender, is_done, started) = (server.sender(), AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && started.elapsed() < Duration::from_secs(30) {
                sender.send(&udp(ip("192.0.2.66")), 50);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let result = work();
        is_done.store(true, Relaxed);
        result
    })
}

#[test]
#[ignore = "needs root"]
fn a_pipe_gets_one_line_a_tick() {
    let (text, json) = during_a_flood(|| {
        (
            limiter("watch eth0 --interval 100ms --count 3"),
            limiter("watch eth0 --interval 200ms --count 1 --json"),
        )
    });
    assert_eq!(text.lines().filter(|line| line.contains("worst 192.0.2.66")).count(), 3, "{text}");
    let tick: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(tick["sources"][0]["source"], "192.0.2.66");
    let rate = |verdict: &str| tick["per_second"][verdict]["packets"].as_f64().unwrap();
    assert!(0.0 < rate("passed") && rate("passed") < rate("dropped"), "{tick}");
}

#[test]
#[ignore = "needs root"]
fn diagnostics_are_off_unless_asked_for_and_a_flood_cannot_flood_them() {
    let diagnostics = |flag| {
        let started = Instant::now();
        let output =
            command(&format!("watch eth0 --interval 500ms --count 2 {flag}")).output().unwrap();
        (String::from_utf8(output.stderr).unwrap(), started.elapsed())
    };
    let ((quiet, _), (verbose, took)) = during_a_flood(|| (diagnostics(""), diagnostics("-v")));
    assert_eq!(quiet, "");
    assert_says(&verbose, &["refused 46 bytes from 192.0.2.66"]);
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert!(verbose.lines().count() <= cpus * (took.as_millis() as usize / 100 + 1), "{verbose}");
}

#[test]
#[ignore = "needs root"]
fn the_dashboard_shows_the_offender_and_quitting_changes_nothing() {
    during_a_flood(|| {
        let before = pins();
        for key in ["q", "C-c"] {
            let terminal = Terminal::run("watch eth0 --interval 100ms");
            assert_says(&terminal.wait_for("192.0.2.66"), &["100pps", "passed", "dropped"]);
            terminal.press(key);
            terminal.assert_restored();
        }
        assert_eq!(pins(), before);
        limiter("status eth0");
    });
}

#[test]
#[ignore = "needs root"]
fn the_dashboard_says_so_when_the_limit_goes() {
    during_a_flood(|| {
        let terminal = Terminal::run("watch eth0 --interval 100ms");
        terminal.wait_for("192.0.2.66");
        limiter("detach eth0");
        terminal.wait_for("not protected");
    });
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_new_sources_brings_the_advice_that_stops_it() {
    let server = Server::start();
    limiter("attach eth0 --rate 100pps");
    let mut next_source = 0..;
    let mut watch_a_flood = || {
        let mut watch = command("watch eth0 --interval 300ms --count 2")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let sender = server.sender();
        while watch.try_wait().unwrap().is_none() {
            sender
                .send_all(&next_source.by_ref().take(500).map(|n| udp(v4(n))).collect::<Vec<_>>());
        }
        String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap()
    };
    assert_says(&watch_a_flood(), &["--subnet-rate", "--total-rate"]);
    limiter("set eth0 --total-rate 100pps");
    assert!(!watch_a_flood().contains("--total-rate"));
}
