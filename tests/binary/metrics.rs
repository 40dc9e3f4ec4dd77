use std::{
    io::Write,
    net::TcpStream,
    process::Command,
    time::{Duration, Instant},
};

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{SENDER_MAC, arp, udp, udp_between, v4},
    server::{Server, assert_says, binary, command, json, limiter, packets, shell},
};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/monitoring");

fn serve(arguments: &str) -> Daemon {
    shell("ip link set lo up");
    let daemon = Daemon::start(&mut command(&format!("serve {arguments}")));
    daemon.wait_for("serving metrics at http://127.0.0.1:");
    daemon
}

fn scrape() -> String {
    http(9743, "GET /metrics")
}

fn sum(page: &str, verdict: &str) -> u64 {
    let series = page
        .lines()
        .filter(|line| line.starts_with("limiter_packets_total") && line.contains(verdict));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "needs root"]
fn the_series_add_up_to_the_totals_whatever_the_rules_are_called() {
    let server = Server::start();
    let rest = "{ name = 'rest', limit = [{ rate = '1/hour', capacity = 2 }] }";
    let both = format!(
        r#"rule = [{{ name = 'd"n\s', port = 53, limit = [{{ rate = '3/hour' }}] }}, {rest}]"#
    );
    limiter(&format!("attach eth0 --config {}", server.file("both.toml", &both)));
    limiter("ban eth0 10.0.0.9");
    let _serve = serve("eth0 eth7");
    for frame in [udp_between(v4(1), 9, 53, 0), udp(v4(1)), udp(v4(9)), arp(SENDER_MAC)] {
        server.sender().send(&frame, 5);
    }
    let page = scrape();
    assert_says(
        &page,
        &[
            r#"limiter_packets_total{interface="eth0",rule="d\"n\\s",verdict="dropped"} 2"#,
            r#"limiter_bytes_total{interface="eth0",rule="rest",verdict="passed"} 92"#,
            r#"limiter_reason_packets_total{interface="eth0",reason="banned",verdict="dropped"} 5"#,
            r#"limiter_bans{interface="eth0",kind="manual"} 1"#,
            r#"limiter_protected{interface="eth7"} 0"#,
        ],
    );
    assert_eq!((sum(&page, "passed"), sum(&page, "dropped")), packets(&json("stats eth0")));
    shell(&format!("promtool check metrics < {}", server.file("page", &page)));

    limiter(&format!("apply eth0 {}", server.file("one.toml", &format!("rule = [{rest}]"))));
    let page = wait_for("(removed 1)", scrape);
    assert_eq!((sum(&page, "passed"), sum(&page, "dropped")), (10, 10));
    limiter("detach eth0");
    wait_for(r#"limiter_protected{interface="eth0"} 0"#, scrape);
}

#[test]
#[ignore = "needs root"]
fn serve_needs_no_capability_changes_nothing_and_outlasts_slow_clients() {
    let _server = Server::start();
    limiter("attach eth0 --rate 10pps");
    shell("ip link set lo up");
    let mut powerless = Command::new("setpriv");
    powerless.current_dir(binary().parent().unwrap()).args([
        "--bounding-set=-all",
        "./limiter",
        "serve",
        "--metrics",
        ":9743",
    ]);
    let serve = Daemon::start(&mut powerless);
    serve.wait_for("http://127.0.0.1:9743/metrics");
    let slow: Vec<_> = (0..400).map(|_| TcpStream::connect("127.0.0.1:9743").unwrap()).collect();
    slow.iter().for_each(|mut client| drop(client.write_all(b"GET /met")));
    assert_says(&scrape(), &[r#"limiter_protected{interface="eth0"} 1"#]);
    assert_says(&http(9743, "POST /metrics"), &["read-only"]);
}

#[test]
#[ignore = "needs root"]
fn the_log_names_who_is_limited_or_banned_at_a_bounded_rate() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour");
    let serve = serve("--top 3");
    let started = Instant::now();
    server.sender().send(&udp(v4(0)), 5);
    serve.wait_for("eth0: 10.0.0.0 is limited");
    limiter("ban eth0 10.1.0.0/16");
    serve.wait_for("eth0: 10.1.0.0/16 is banned by hand");
    serve.wait_for("eth0: 10.0.0.0 is no longer limited");

    let crowd: Vec<_> = (0..20_000).map(|n| udp(v4(n / 2))).collect();
    server.sender().send_all(&crowd);
    let log = serve.wait_for("more such changes");
    assert!(log.lines().count() as u64 <= 11 * (started.elapsed().as_secs() + 1), "{log}");
    assert!(scrape().matches("limiter_top_source_packet_rate{").count() <= 2 * 3);
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_prometheus_scrapes_once_a_minute() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/binary/alerts.yml");
    assert_says(&shell(&format!("promtool test rules {cases}")), &["SUCCESS"]);
}

#[test]
#[ignore = "needs root"]
fn prometheus_scrapes_it_and_runs_the_shipped_queries() {
    let server = Server::start();
    limiter("attach eth0 --rate 10pps --total-rate 5pps");
    let _serve = serve("eth0 eth7");
    shell(&format!("promtool check rules {MONITORING}/alerts.yml"));
    let settings = format!(
        "global: {{scrape_interval: 500ms, evaluation_interval: 1s}}\nrule_files: ['{MONITORING}/alerts.yml']\n\
         scrape_configs: [{{job_name: limiter, static_configs: [{{targets: ['127.0.0.1:9743']}}]}}]"
    );
    let settings = server.file("prometheus.yml", &settings);
    let _prometheus = Daemon::start(Command::new("prometheus").args([
        format!("--config.file={settings}"),
        format!("--storage.tsdb.path={settings}.data"),
        "--web.listen-address=127.0.0.1:9090".into(),
    ]));
    let dashboard: serde_json::Value =
        serde_json::from_slice(&std::fs::read(format!("{MONITORING}/grafana.json")).unwrap())
            .unwrap();
    wait_for("is a known source", || {
        server.sender().send(&udp(v4(1)), 1);
        std::thread::sleep(Duration::from_secs(1));
        limiter("explain eth0 10.0.0.1")
    });
    server.flooded(&udp(v4(1)), || {
        wait_for("LimiterUnprotected", || http(9090, "GET /api/v1/alerts"));
        wait_for("LimiterSharedLimitFlooded", || http(9090, "GET /api/v1/alerts"));
        let panels = dashboard["panels"].as_array().unwrap();
        for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let query = target["expr"].as_str().unwrap();
            let query = query
                .replace("$instance", ".*")
                .replace("$interface", "eth0")
                .replace("$__rate_interval", "5s");
            let mut promtool = Command::new("promtool");
            promtool.args(["query", "instant", "http://127.0.0.1:9090", &query]);
            wait_for(" => ", || format!("{query}: {:?}", promtool.output().unwrap()));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_rule_named_like_the_built_in_series_has_its_own() {
    let server = Server::start();
    let policy = "rule = [{ name = '(none)', port = 53, limit = [{ rate = '3/hour' }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    let _serve = serve("eth0");
    server.sender().send(&udp_between(v4(1), 9, 53, 0), 2);
    server.sender().send(&udp(v4(1)), 5);
    assert_says(
        &scrape(),
        &[
            r#"limiter_packets_total{interface="eth0",rule="'(none)'",verdict="passed"} 2"#,
            r#"limiter_packets_total{interface="eth0",rule="(none)",verdict="passed"} 5"#,
        ],
    );
}

#[test]
#[ignore = "needs root"]
fn every_report_tells_what_a_dry_rule_would_have_dropped_from_what_was_dropped() {
    let server = Server::start();
    let policy = "rule = [
        { name = 'tight', dry_run = true, limit = [{ rate = '5/hour' }] },
        { name = 'ten', limit = [{ rate = '10/hour' }] },
    ]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    let serve = serve("eth0");
    wait_for(r#"limiter_protected{interface="eth0"} 1"#, scrape);
    assert_eq!(server.passes(&udp(v4(1)), 100), 10);

    let stats = json("stats eth0");
    assert_eq!([packets(&stats), packets(&stats["sources"][0])], [(10, 90); 2]);
    assert_eq!([packets(&stats["rules"][0]), packets(&stats["dry_run_sources"][0])], [(5, 95); 2]);
    assert_eq!(stats["would_drop"]["packets"], 95);
    let status = limiter("status eth0");
    assert_says(&status, &["10 passed, 90 dropped", "tight would have dropped 95 of 100"]);
    let page = scrape();
    assert_eq!((sum(&page, "passed"), sum(&page, "dropped")), (10, 90));
    let series =
        r#"limiter_dry_rule_packets_total{interface="eth0",rule="tight",verdict="dropped"} 95"#;
    assert_says(&page, &[series]);
    for line in ["tight, in a dry run, would drop", "10.0.0.1 would lose", "10.0.0.1 is limited"] {
        serve.wait_for(line);
    }
    assert_says(&limiter("explain eth0 10.0.0.1"), &["over a limit of the rule ten"]);
}
