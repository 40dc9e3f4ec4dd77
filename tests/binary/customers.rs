use limiter_tests::{
    cluster::{Redis, nodes},
    daemon::{Daemon, http},
    frames::{mirror, udp_of_size, v4},
    server::{Server, assert_says, command, json, limiter, packets, refused, shell},
    terminal::Terminal,
};

const POLICY: &str = "customers = 'customers.csv'
    rule = [{ name = 'plans', direction = 'both', limit = [{ per = 'customer', rate = '1mbit' }] }]";

const ROWS: &str = "name,addresses,down,up
\"=Ann \"\"A\"\", Ltd\",10.0.0.1 2001:db8:1::/48,50mbit,10mbit
Bob,10.0.0.2,20mbit,8kbit
";

const ANN: &str = "=Ann \"A\", Ltd";

/// Ann has sent three packets of 1,000 bytes and received two.
fn with_customers(flags: &str) -> Server {
    let server = Server::start();
    server.file("customers.csv", ROWS);
    limiter(&format!("attach eth0 --config {} {flags}", server.file("policy.toml", POLICY)));
    server.sender().send(&udp_of_size(v4(1), 1000), 3);
    server.delivers(&mirror(&udp_of_size(v4(1), 1000)), 2);
    server
}

#[track_caller]
fn assert_usage_of_ann() {
    let ann = &json("usage eth0")["customers"][0];
    assert_eq!(
        (&ann["name"], packets(&ann["up"]), packets(&ann["down"])),
        (&ANN.into(), (3, 0), (2, 0))
    );
}

#[test]
#[ignore = "needs root"]
fn usage_is_a_table_json_or_csv_in_which_a_name_stays_text() {
    let _server = with_customers("");
    assert_usage_of_ann();
    assert_says(&limiter("usage eth0"), &["CUSTOMER", ANN, "2.0 KiB", "2.9 KiB"]);
    let csv = limiter("usage eth0 --csv");
    assert_eq!(csv.lines().nth(1), Some(r#""'=Ann ""A"", Ltd",2000,2,0,0,3000,3,0,0"#));
    assert!(csv.starts_with(r#""name","down_bytes","down_packets","#), "{csv}");
}

#[test]
#[ignore = "needs root"]
fn usage_is_counted_in_generic_mode() {
    let _server = with_customers("--mode generic");
    assert_usage_of_ann();
}

#[test]
#[ignore = "needs root"]
fn usage_outlasts_apply_reload_and_upgrade() {
    let server = with_customers("");
    server.file(
        "customers.csv",
        &format!("{}Cid,10.0.0.3,1mbit,1mbit", ROWS.replace("8kbit", "9mbit")),
    );
    assert_says(&limiter("reload eth0"), &["1 added, 1 changed, 0 removed; 3 customers in force"]);
    assert_eq!(server.passes(&udp_of_size(v4(2), 1000), 100), 100);
    limiter("upgrade eth0 --max-sources 64");
    let exported = server.file("exported.toml", &limiter("status eth0 --config"));
    assert_says(&limiter(&format!("apply eth0 {exported}")), &["Nothing has changed"]);
    limiter(&format!("apply eth0 {}", server.file("plain.toml", "deny = '203.0.113.1'")));
    assert_says(&refused("usage eth0"), &["has no customers"]);
    assert_says(&limiter(&format!("apply eth0 {exported}")), &["+ customers: ", "Bob, Cid"]);
    assert_usage_of_ann();
}

#[test]
#[ignore = "needs root"]
fn a_bad_file_leaves_the_plans_in_force_even_after_a_reboot() {
    let server = with_customers("");
    let attach = format!(
        "attach eth0 --config {} --state-dir {}",
        server.path("policy.toml"),
        server.path("state")
    );
    limiter("detach eth0");
    limiter(&attach);
    server.file("customers.csv", &format!("{ROWS}Cid,10.0.0.1,1mbit,1mbit"));
    assert_says(
        &refused("reload eth0"),
        &["last good copy", "10.0.0.1 belongs to", "\"Cid\" on line 4"],
    );
    limiter("detach eth0");
    assert_says(&limiter(&attach), &["2 customers from"]);
    assert_eq!(json("usage eth0")["customers"][1]["up"]["rate"], "8kbit");
}

#[test]
#[ignore = "needs root"]
fn explain_and_watch_name_the_customer() {
    let server = with_customers("");
    let ((words, object, tick), _) = server.flooded(&udp_of_size(v4(2), 1000), || {
        let terminal = Terminal::run("watch eth0 --interval 200ms");
        assert_says(&terminal.wait_for("Bob"), &["[Customers (1)]", "OF PLAN"]);
        terminal.press("Enter");
        terminal.wait_for("belongs to Bob");
        let tick = json("watch eth0 --interval 200ms --count 1");
        (limiter("explain eth0 10.0.0.2"), json("explain eth0 10.0.0.2"), tick)
    });
    assert_says(
        &words,
        &[
            "Bob, whose plan is 20mbit down and 8kbit up",
            "is over a limit",
            "8kbit for the customer",
        ],
    );
    assert_eq!([&object["customer"]["name"], &object["limit"]["per"]], ["Bob", "customer"]);
    assert_eq!(tick["customers"][0]["name"], "Bob");
    assert_says(&limiter("explain eth0 10.0.0.9"), &["is in no row of", "share one plan"]);
}

#[test]
#[ignore = "needs root"]
fn serve_exports_customers_only_when_asked() {
    let _server = with_customers("");
    shell("ip link set lo up");
    let [plain, asked] = [(9001, ""), (9002, "--customers")].map(|(port, flag)| {
        let daemon = Daemon::start(&mut command(&format!("serve eth0 --metrics {port} {flag}")));
        daemon.wait_for("serving metrics");
        http(port, "GET /metrics")
    });
    assert!(!plain.contains("limiter_customer_"));
    let series = r#"limiter_customer_bytes_total{customer="=Ann \"A\", Ltd",direction="up",interface="eth0",verdict="passed"} 3000"#;
    assert_says(&asked, &[series]);
}

#[test]
#[ignore = "needs root"]
fn in_a_cluster_each_node_has_its_own_plans_and_usage() {
    let directory = tempfile::tempdir().unwrap();
    let policy = directory.path().join("policy.toml");
    std::fs::write(directory.path().join("customers.csv"), ROWS).unwrap();
    std::fs::write(&policy, POLICY).unwrap();
    let redis = Redis::start(directory.path(), "");
    for node in &nodes::<2>(&format!("--config {}", policy.display()), &redis.url()) {
        let passed = node.server.passes(&udp_of_size(v4(2), 1000), 200) as u64;
        assert!((1..200).contains(&passed), "{passed}");
        let usage = node.within(|| json("usage eth0"));
        assert_eq!(packets(&usage["customers"][1]["up"]), (passed, 200 - passed));
        // Long enough for a debt to reach the other node, if it were shared.
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}

#[test]
#[ignore = "needs root"]
fn downloads_are_counted_though_no_rule_is_for_them() {
    let server = Server::start();
    server.file("customers.csv", ROWS);
    let file = server.file("policy.toml", &POLICY.replace("direction = 'both', ", ""));
    limiter(&format!("attach eth0 --config {file}"));
    server.sender().send(&udp_of_size(v4(1), 1000), 3);
    assert_eq!(server.delivers(&mirror(&udp_of_size(v4(1), 1000)), 2), 2);
    assert_usage_of_ann();
}
