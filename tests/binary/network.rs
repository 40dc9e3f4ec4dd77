//! A network's nodes on the screen, in the metrics and across a restart.

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{udp_of_size, v4},
    server::{Server, assert_says, command, json, limiter, refused, shell},
    terminal::Terminal,
};

/// A dry run needs no fq, and says the same as the real thing.
const POLICY: &str = "dry_run = true\ncustomers = 'customers.csv'\nnetwork = 'network.csv'
    [[rule]]\nname = 'plans'\ndirection = 'both'\naction = 'delay'
    limit = [{ per = 'customer', rate = '1mbit' }]";

const NODES: &str = "name,parent,down,up\nHill,,1gbit,1gbit\nNorth,Hill,1gbit,80kbit\n";
const ROWS: &str = "name,addresses,down,up,parent
Ann Lee,10.0.0.1,1gbit,1gbit,North\nBob,10.0.0.2,1gbit,80kbit,Hill\nCy,10.0.0.3,0,0,\n";

/// Also gives the command that attached.
fn with_network() -> (Server, String) {
    let server = Server::start();
    server.file("customers.csv", ROWS);
    server.file("network.csv", NODES);
    let policy = server.file("policy.toml", POLICY);
    let attach = format!("attach eth0 --config {policy} --state-dir {}", server.path("state"));
    limiter(&attach);
    (server, attach)
}

#[test]
#[ignore = "needs root"]
fn explain_says_which_level_holds_a_customer() {
    let (server, _) = with_network();
    let during_a_flood = |source, arguments: &str| {
        server.flooded(&udp_of_size(v4(source), 1000), || limiter(arguments)).0
    };
    assert_says(
        &during_a_flood(1, "explain eth0 10.0.0.1"),
        &["belongs to Ann Lee", "North, under Hill", "held by North, which is full at 80kbit"],
    );
    assert_says(&during_a_flood(2, "explain eth0 bob"), &["held by its own plan of 80kbit"]);
    assert_eq!(json("explain eth0 Cy")["service"]["down"]["held_by"]["level"], "suspension");
    assert_says(&limiter("explain eth0 Cy"), &["because its customer is suspended"]);
    assert_says(&refused("explain eth0 Ann"), &["no customer is named", "\"Ann Lee\""]);
    let usage = json("usage eth0 Bob");
    assert!(usage["customers"][0]["parent"] == "Hill" && usage["customers"][1].is_null());
}

#[test]
#[ignore = "needs root"]
fn explain_does_not_blame_a_plan_for_what_a_total_or_a_deny_list_drops() {
    let server = Server::start();
    server.file("customers.csv", &ROWS.replace("80kbit", "1gbit"));
    let policy = "customers = 'customers.csv'\ndeny = '10.0.0.2'\n[[rule]]\nname = 'a'
        limit = [{ per = 'customer', rate = '1mbit' }, { per = 'all', rate = '80kbit' }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    let holder = |source| {
        let explain = || json(&format!("explain eth0 10.0.0.{source}"));
        server.flooded(&udp_of_size(v4(source), 1000), explain).0["service"]["up"]["held_by"]
            .clone()
    };
    assert!(holder(1)["per"] == "all" && holder(2).is_null());
}

#[test]
#[ignore = "needs root"]
fn watch_and_serve_show_the_load_of_each_node() {
    let (server, _) = with_network();
    shell("ip link set lo up");
    let daemon = Daemon::start(&mut command("serve eth0 --metrics 9001"));
    daemon.wait_for("serving metrics");
    server.flooded(&udp_of_size(v4(1), 1000), || {
        let terminal = Terminal::run("watch eth0 --interval 200ms");
        terminal.wait_for("Ann Lee");
        terminal.press("7");
        assert_says(&terminal.wait_for("NODE"), &["Hill", "  North"]);
        wait_for("node=\"Hill\"", || {
            let page = http(9001, "GET /metrics");
            let has_load =
                |line: &&str| line.starts_with("limiter_node_bytes") && !line.ends_with(" 0");
            page.lines().filter(has_load).collect()
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_bad_network_leaves_the_last_good_one_in_force_even_after_a_reboot() {
    let (server, attach) = with_network();
    server.file("network.csv", &format!("{}South,Hill,1gbit,1gbit", NODES.replace("80k", "90k")));
    assert_says(&limiter("reload eth0"), &["1 added, 1 changed, 0 removed; 3 nodes in force"]);
    server.file("network.csv", &NODES.replace("Hill,,", "Hill,North,"));
    assert_says(&refused("reload eth0"), &["last good copy", "in a cycle"]);
    limiter("detach eth0");
    limiter(&attach);
    assert_eq!(json("status eth0")["network"]["count"], 3);
}
