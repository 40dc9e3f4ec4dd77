//! What the commands say of a flood.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{Frame, changed, udp, udp_between, v4, with_ttl},
    server::{Server, assert_says, command, json, limiter, refused, shell, wrong_usage},
    terminal::Terminal,
};

const LIMITS: &str = "--rate 1000pps --total-rate 200pps";
const STEP: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(60);

/// Sends what `frames` gives for each step of 10 ms, until `work` is done.
fn sending<T: Send>(
    server: &Server,
    frames: impl Fn(u32) -> Vec<Frame>,
    work: impl FnOnce() -> T + Send,
) -> T {
    let sender = server.sender();
    let started = Instant::now();
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        for step in (0..).take_while(|_| !work.is_finished() && started.elapsed() < LONGEST) {
            sender.send_all(&frames(step));
            std::thread::sleep((STEP * (step + 1)).saturating_sub(started.elapsed()));
        }
        work.join().unwrap()
    })
}

/// 10.0.0.1 and 10.0.0.2, at 20 packets a second each.
fn clients(step: u32) -> Vec<Frame> {
    [1, 2].into_iter().filter(|client| step % 5 == *client).map(|client| udp(v4(client))).collect()
}

/// The clients, and 2,000 packets a second that look like NTP's answers.
fn clients_and(source: impl Fn(u32) -> IpAddr) -> impl Fn(u32) -> Vec<Frame> {
    move |step| {
        let answer = |n| with_ttl(&udp_between(source(n), 123, 1024 + n as u16 % 999, 440), 241);
        (step * 20..step * 20 + 20).map(answer).chain(clients(step)).collect()
    }
}

fn forged(n: u32) -> IpAddr {
    v4(1000 + n)
}

fn with_known_clients(arguments: &str) -> Server {
    let server = Server::start();
    limiter(&format!("attach eth0 {arguments}"));
    sending(&server, clients, || {
        for client in ["10.0.0.1", "10.0.0.2"] {
            wait_for("is a known source at TTL 64", || limiter(&format!("explain eth0 {client}")));
        }
    });
    server
}

#[track_caller]
fn status_with(text: &str) -> String {
    wait_for(text, || limiter("status eth0"))
}

#[test]
#[ignore = "needs root"]
fn status_and_explain_name_a_forged_flood_and_the_limit_that_it_drains() {
    let server = with_known_clients(LIMITS);
    assert_eq!(json("status eth0")["floods"], serde_json::json!([]));
    sending(&server, clients_and(forged), || {
        assert_says(
            &status_with("100% of known clients' traffic passes"),
            &[
                "a flood drains the total limit of 200pps in the rule default",
                "look forged",
                "UDP from port 123, 468 bytes, TTL 241",
            ],
        );
        let flood = &json("status eth0")["floods"][0];
        assert_eq!([&flood["per"], &flood["senders"]], ["all", "forged"]);
        let size = flood["refused_per_second"]["packets"].as_f64().unwrap();
        assert!((1000.0..3000.0).contains(&size), "{flood}");
        for (address, standing) in [("10.0.0.1", "is a known"), ("10.9.9.9", "is not a known")] {
            let said = limiter(&format!("explain eth0 {address}"));
            println!("{said}");
            assert_says(&said, &["within its own limits", "total limit of 200pps", "look forged"]);
            assert!(said.contains(standing) && !said.contains("passes now"), "{said}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_dashboard_names_a_flood_offers_no_client_for_a_ban_and_says_when_it_ends() {
    let server = with_known_clients(LIMITS);
    let terminal = Terminal::run("watch eth0 --interval 500ms");
    sending(&server, clients_and(forged), || {
        let screen = terminal.wait_for("100% of known clients' traffic passes");
        println!("{screen}");
        assert_says(
            &screen,
            &["look forged", "TTL 241", "COLLATERAL", " 10.0.0.1 known", "q quit"],
        );
        assert!(!screen.contains('>'), "{screen}");
        terminal.press("b Down");
        assert!(!terminal.wait_for(">10.0.0.").contains("Ban 10."));
    });
    println!("{}", terminal.wait_for("has ended after"));
}

#[test]
#[ignore = "needs root"]
fn the_log_and_the_metrics_follow_a_flood_to_its_end_whatever_its_rule_is_called() {
    let server = Server::start();
    let policy = r#"rule = [{ name = 'n"t\p', limit = [{ per = 'all', rate = '200pps' }] }]"#;
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    shell("ip link set lo up");
    let serve = Daemon::start(&mut command("serve"));
    let watch = Daemon::start(&mut command("watch eth0 --json"));
    let scrape = |text: &str| wait_for(text, || http(9743, "GET /metrics"));
    let series = r#"limiter_flood{interface="eth0",per="all",rule="n\"t\\p"}"#;
    scrape(&format!("{series} 0"));
    sending(&server, clients, || {
        wait_for("is a known source", || limiter("explain eth0 10.0.0.1"));
    });
    let page = sending(&server, clients_and(forged), || {
        serve.wait_for(r#"eth0: a flood drains the total limit of 200pps in the rule n"t\p;"#);
        serve.wait_for("look forged");
        scrape("limiter_flood_known_passing_ratio{");
        scrape(r#"marks="UDP from port 123, 468 bytes, TTL 241""#)
    });
    assert_says(&page, &[&format!("{series} 1"), r#"senders="forged""#]);
    shell(&format!("promtool check metrics < {}", server.file("page", &page)));
    let log = serve.wait_for("has ended after");
    println!("{log}");
    assert!(!log.contains("is limited") && log.matches("flood").count() <= 4, "{log}");
    assert!(!scrape(&format!("{series} 0")).contains("limiter_flood_info"));
    assert_says(&watch.wait_for(r#""ended":true"#), &[r#""rule":"n\"t\\p""#]);
}

#[test]
#[ignore = "needs root"]
fn an_offender_ranks_above_a_victim_that_loses_more() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 10 --total-rate 10/hour --share first-come");
    server.sender().send(&udp(v4(1)), 12);
    server.sender().send(&udp(v4(2)), 500);
    let sources = &json("stats eth0")["sources"];
    assert_eq!([&sources[0]["source"], &sources[1]["source"]], ["10.0.0.1", "10.0.0.2"]);
    assert_eq!([&sources[1]["dropped"]["packets"], &sources[1]["blameless_packets"]], [500, 500]);
    assert_says(&limiter("stats eth0"), &["OWN  COLLATERAL"]);
    assert_says(&limiter("explain eth0 10.0.0.1"), &["over a limit", "its own"]);
    assert_says(&limiter("explain eth0 10.0.0.2"), &["within its own limits", "the total limit"]);
}

#[test]
#[ignore = "needs root"]
fn known_sources_that_overrun_a_limit_are_not_called_forged() {
    let server = with_known_clients(LIMITS);
    let eager = |_| vec![udp(v4(1)); 8];
    let status = sending(&server, eager, || status_with("known sources overrun the total limit"));
    assert_says(&status, &["do not look forged"]);
}

#[test]
#[ignore = "needs root"]
fn bots_are_told_apart_from_spoofed_clients() {
    let server = with_known_clients("--total-rate 200pps --rate 100000pps");
    sending(&server, clients_and(|n| forged(n % 21)), || status_with("sources keep sending"));
    sending(&server, clients_and(|n| v4(1 + n % 2)), || {
        status_with("in the names of known clients")
    });
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_reported_under_a_first_come_limit_in_a_subnet_and_in_a_dry_run() {
    let server = Server::start();
    for (flags, phrase) in [
        ("--total-rate 200pps --share first-come", "--share fair"),
        ("--subnet-rate 20pps", "drains the subnet limit of 20pps"),
        ("--total-rate 200pps --dry-run", "would be refused"),
    ] {
        limiter(&format!("attach eth0 --rate 1000pps {flags}"));
        sending(&server, clients_and(forged), || status_with(phrase));
        limiter("detach eth0");
    }
}

#[test]
#[ignore = "needs root"]
fn attach_prints_its_memory_for_floods_and_takes_it_only_for_a_shared_limit() {
    const FILTER: &str = "new clients are told from a flood of up to";
    let _server = Server::start();
    let attached = limiter("attach eth0 --rate 5pps --flood-memory 8MiB");
    assert!(
        attached.contains("known sources, in 2.0 MiB") && !attached.contains(FILTER),
        "{attached}"
    );
    for arguments in ["set eth0 --total-rate 200pps", "upgrade eth0", "status eth0 -v"] {
        assert_says(&limiter(arguments), &[FILTER, "in 6.0 MiB"]);
    }
    assert_says(&wrong_usage("attach eth0 --rate 5pps --flood-memory 1"), &["from 2MiB to 4GiB"]);
}

#[test]
#[ignore = "needs root"]
fn one_key_puts_a_rule_on_trial_that_spares_known_clients_and_another_keeps_it() {
    let server = with_known_clients(LIMITS);
    let like_the_flood = |client| udp_between(v4(client), 123, 2000, 440);
    sending(&server, clients_and(forged), || {
        let terminal = Terminal::run("watch eth0");
        for (key, rules) in [("n", "default"), ("y", "flood")] {
            terminal.wait_for("TTL 241  r: a rule for it");
            terminal.press("r");
            let screen = terminal.wait_for("the rule flood drops 100% of it");
            assert_says(&screen, &["100% of known clients' traffic passes", "n revert it"]);
            terminal.press(key);
            terminal.wait_for("b ban");
            assert_eq!(json("status eth0")["rules"][0]["name"], rules);
        }
        terminal.press("6");
        assert_says(&terminal.wait_for("USUAL"), &["UDP from port 123", "128-511"]);
    });
    assert_eq!([1, 9].map(|client| server.passes(&like_the_flood(client), 1)), [1, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_flood_that_passes_is_named_with_the_one_command_that_stops_it_and_lists_keep_their_files() {
    let server = with_known_clients("--rate 1000pps");
    assert_says(&refused("mitigate eth0"), &["has no flood now"]);
    let list = server.file("deny.txt", "192.0.2.99");
    let policy =
        format!("deny_files = ['{list}']\nrule = [{{ name = 'a', limit = [{{ rate = 1000 }}] }}]");
    limiter(&format!("apply eth0 {}", server.file("policy.toml", &policy)));
    sending(&server, clients_and(forged), || {
        let status = status_with("to stop it: limiter mitigate eth0");
        assert_says(&status, &["a flood of UDP from port 123", "it passes"]);
        assert_says(&limiter("mitigate eth0 --print"), &["known = false", "source_port = 123"]);
        assert_says(&limiter("mitigate eth0"), &["limiter confirm eth0"]);
        assert!(!status_with("the rule flood drops 100% of it").contains("to stop it"));
    });
    limiter("confirm eth0");
    assert_eq!(json("status eth0")["deny_files"][0]["path"], list);
}

#[test]
#[ignore = "needs root"]
fn serve_records_a_flood_for_its_owner_alone_and_the_record_outlasts_the_attachment() {
    let server = Server::start();
    let state = server.path("state");
    limiter(&format!("attach eth0 {LIMITS} --state-dir {state}"));
    shell("ip link set lo up");
    let serve = Daemon::start(&mut command("serve"));
    serve.wait_for("serving metrics");
    sending(&server, clients_and(|n| forged(n % 40)), || {
        wait_for("goes on", || limiter("floods eth0"));
        std::thread::sleep(Duration::from_secs(3));
    });
    serve.wait_for("has ended after");
    wait_for(r#""ended":true"#, || json("floods eth0").to_string());
    limiter("detach eth0");

    let floods = format!("floods eth0 --state-dir {state}");
    let record = &json(&floods)["floods"][0];
    assert!((1500.0..3000.0).contains(&record["peak"]["packets"].as_f64().unwrap()), "{record}");
    let report = limiter(&format!("{floods} {}", record["id"]));
    assert_says(&report, &["UDP from port 123, 468 bytes, TTL 241", "10.0.3.", "#####"]);
    let capture = record["capture"].as_str().unwrap();
    assert_says(&shell(&format!("tcpdump -nc1 -r - < {capture} 2>&1")), &[".123 > "]);
    assert_eq!(shell(&format!("find {state}/eth0/floods -perm /077")), "");
    assert_says(&refused(&format!("{floods} 99")), &["no record of a flood 99"]);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_stops_the_record_and_nothing_else() {
    let server = Server::start();
    let state = server.path("state");
    shell(&format!(
        "mkdir {state} && mount -t tmpfs -o size=64k none {state} && ip link set lo up"
    ));
    limiter(&format!("attach eth0 {LIMITS} --state-dir {state}"));
    shell(&format!("cat /dev/zero > {state}/filler || true"));
    let serve = Daemon::start(&mut command("serve"));
    sending(&server, clients_and(forged), || {
        assert_says(&serve.wait_for("floods are not recorded"), &["a flood drains"]);
        wait_for(r#"limiter_floods{interface="eth0"} 1"#, || http(9743, "GET /metrics"));
        shell(&format!("rm {state}/filler"));
        wait_for("goes on", || limiter("floods eth0"));
    });
    drop(serve);
    shell(&format!("umount {state}"));
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_stray_fragments_is_reported_and_blames_no_source() {
    let server = Server::start();
    let rules = "rule = [{ name = 'dns', port = 53, limit = [{ per = 'all', rate = '200pps' }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", rules)));
    let orphans =
        |step| (step * 20..step * 20 + 20).map(|n| changed(udp(forged(n)), 20, &[0, 1])).collect();
    sending(&server, orphans, || status_with("the total limit of 200pps in the rule (none)"));
    let worst = &json("stats eth0")["sources"][0];
    assert_eq!(
        worst["dropped"]["packets"].as_u64(),
        worst["blameless_packets"].as_u64().or(Some(0))
    );
}

mod with_fq {
    use limiter_tests::frames::udp_of_size;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_full_link_is_a_flood_only_when_its_senders_ignore_the_drops() {
        let server = Server::start();
        // Four packets in each step.
        let policy = "rule = [{ name = 'link', action = 'delay', limit = [{ per = 'all', rate = '4480kbit' }] }]";
        limiter(&format!("attach eth0 --config {}", server.file("link.toml", policy)));
        let in_each_step = |packets| move |_| vec![udp_of_size(v4(1), 1400); packets];
        sending(&server, in_each_step(5), || {
            std::thread::sleep(Duration::from_secs(2));
            assert_eq!(json("status eth0")["floods"], serde_json::json!([]));
        });
        assert!(json("stats eth0")["dropped"]["packets"].as_u64().unwrap() > 100);
        sending(&server, in_each_step(16), || {
            assert_says(&status_with("the total limit of"), &["senders over their share lose"]);
        });
    }
}
