use std::{process::Stdio, time::Instant};

use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    server::{Server, assert_says, command, json, limiter, pins},
    terminal::Terminal,
};
use serde_json::Value;

/// Runs `work` while 192.0.2.66 floods a limit of 100 pps.
fn during_a_flood<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let server = Server::start();
    limiter("attach eth0 --rate 100pps --capacity 10");
    server.flooded(&udp(ip("192.0.2.66")), work).0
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
    let forged = |n: u32| udp_between(v4(n), 32_768 | n as u16, 53, 18);
    let mut watch_a_flood = || {
        let mut watch = command("watch eth0 --interval 300ms --count 2")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let sender = server.sender();
        while watch.try_wait().unwrap().is_none() {
            sender.send_all(&Vec::from_iter(next_source.by_ref().take(500).map(forged)));
        }
        String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap()
    };
    assert_says(&watch_a_flood(), &["look forged", "to stop it: limiter set eth0 --total-rate"]);
    limiter("set eth0 --total-rate 100pps");
    assert!(!watch_a_flood().contains("--total-rate"));
}

#[test]
#[ignore = "needs root"]
fn the_selected_source_can_be_explained_banned_and_unbanned() {
    during_a_flood(|| {
        let terminal = Terminal::run("watch eth0 --interval 100ms");
        terminal.wait_for(">192.0.2.66");
        terminal.press("Enter");
        terminal.wait_for("192.0.2.66 is over a limit");
        terminal.press("Escape");
        terminal.wait_for("SOURCE");
        // With nothing to close, it does nothing.
        terminal.press("Escape");
        std::thread::sleep(std::time::Duration::from_millis(300));
        terminal.press("b 1 h Enter");
        terminal.wait_for("Banned 192.0.2.66 from eth0 for 1h");
        assert_eq!(json("stats eth0")["bans"][0]["source"], "192.0.2.66");
        terminal.press("Space 3");
        assert_says(&terminal.wait_for("drop: banned"), &["drop: over the source's limit"]);
        terminal.press("Tab");
        terminal.wait_for("by hand");
        terminal.press("u");
        terminal.wait_for("Unbanned 192.0.2.66");
        assert_eq!(json("stats eth0")["bans"], serde_json::json!([]));
    });
}

#[test]
#[ignore = "needs root"]
fn the_dashboard_sorts_searches_and_survives_any_size_without_colour() {
    const LONGEST: &str = "2001:1db8:aaaa:bbbb:cccc:dddd:eeee:fffe/127";
    let server = Server::start();
    limiter("attach eth0 --rate 100pps --capacity 10 --ipv6-prefix 127");
    let look = || {
        let terminal = Terminal::with_environment("NO_COLOR=1", "watch eth0 --interval 300ms");
        terminal.wait_for("Sources (2)");
        terminal.press("s s s");
        assert_says(&terminal.wait_for("*SOURCE"), &[">10.0.0.1 ", LONGEST]);
        let codes = terminal.tmux("capture-pane -pe");
        assert!(
            codes.contains("7m") && !codes.replace("\x1b[39m", "").contains("\x1b[3"),
            "{codes:?}"
        );
        terminal.press("/ c c c Enter p");
        assert!(!terminal.wait_for("matching ccc").contains("10.0.0.1"));
        for size in ["-x 1 -y 1", "-x 20 -y 5", "-x 200 -y 60"] {
            terminal.tmux(&format!("resize-window {size}"));
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        assert_says(&terminal.wait_for("REASON"), &[LONGEST]);
        terminal.press("q");
        terminal.assert_restored();
    };
    server.flooded(&udp(v4(1)), || server.flooded(&udp(ip(&LONGEST[..39])), look));
}
