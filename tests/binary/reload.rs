//! Lists that change under a running policy, as a download changes them.

use std::fs;

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{udp, v4},
    server::{
        Server, assert_says, command, errors_at_exit, json, limiter, packets, refused, shell,
        warnings,
    },
};

const POLICY: &str = "deny_files = ['a.txt', 'b.txt']
                      rule = [{ name = 'all', limit = [{ rate = '1/day', capacity = 50 }] }]";

/// Denies source 1 in a.txt and source 2 in b.txt. Gives the arguments that attach that.
pub fn with_lists(server: &Server) -> String {
    server.file("a.txt", "10.0.0.1\n");
    server.file("b.txt", "10.0.0.2\n");
    format!("attach eth0 --config {}", server.file("policy.toml", POLICY))
}

pub fn passing<const N: usize>(server: &Server, sources: [u32; N]) -> [usize; N] {
    sources.map(|source| server.passes(&udp(v4(source)), 1))
}

pub fn route_through(server: &Server, gateway: &str) {
    server.add_addresses();
    shell(&format!("ip route add default via {gateway}"));
}

#[test]
#[ignore = "needs root"]
fn a_reload_reads_the_lists_and_keeps_everything_else() {
    let server = Server::start();
    limiter(&with_lists(&server));
    limiter("set eth0 --allow 10.0.0.4");
    limiter("ban eth0 10.0.0.5");
    assert_eq!(server.passes(&udp(v4(6)), 60), 50);
    server.file("policy.toml", "this is no policy");
    server.file("a.txt", "# new\n10.0.0.3\n10.0.0.4\n");
    assert_says(&limiter("reload eth0"), &["a.txt: 2 added, 1 removed", "b.txt: unchanged"]);
    assert_eq!(passing(&server, [1, 2, 3, 4, 5, 6]), [1, 0, 0, 1, 0, 0]);
    assert_says(&limiter("explain eth0 10.0.0.3"), &["a.txt:2"]);

    let generations = || shell("ls -d /sys/fs/bpf/limiter/*/generation-*");
    let before = generations();
    limiter("reload eth0");
    assert_eq!(generations(), before);
}

#[test]
#[ignore = "needs root"]
fn what_is_on_a_list_before_and_after_never_passes() {
    let server = Server::start();
    limiter(&format!("{} --mode generic", with_lists(&server)));
    let ((), sent) = server.flooded(&udp(v4(1)), || {
        for other in 10..15 {
            server.file("a.txt", &format!("10.0.0.{other}\n10.0.0.1\n"));
            limiter("reload eth0");
        }
    });
    assert_eq!(packets(&json("stats eth0")), (0, sent));
}

#[test]
#[ignore = "needs root"]
fn a_list_that_cannot_be_used_stays_as_it_was_and_is_reported_until_it_is_mended() {
    let server = Server::start();
    limiter(&with_lists(&server));
    shell("ip link set lo up");
    let _serve = Daemon::start(&mut command("serve eth0"));
    let path = server.path("a.txt");
    let wait_for_stale = |value: u8| {
        let series = format!(r#"limiter_list_stale{{interface="eth0",path="{path}"}} {value}"#);
        wait_for(&series, || http(9743, "GET /metrics"));
    };
    wait_for_stale(0);
    server.file("b.txt", "10.0.0.3\n");
    for (text, cause) in [
        (Some(""), "the list is empty"),
        (Some("<html>\n<body>429 Too Many Requests\n"), "a.txt:"),
        (Some("10.0.0.4\n10.0."), "a.txt:2"),
        (None, "No such file"),
    ] {
        text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        assert_says(&refused("reload eth0"), &["last good copy", cause]);
        assert_eq!(passing(&server, [1, 2, 3, 4]), [0, 1, 0, 1]);
    }
    limiter("set eth0 --rate 2/day");
    limiter("upgrade eth0");
    assert_says(&limiter("status eth0"), &["last good copy", "limiter reload eth0"]);
    assert_eq!(json("status eth0")["stale_lists"][0]["path"], path);
    wait_for_stale(1);

    server.file("a.txt", "10.0.0.1\n");
    limiter("reload eth0");
    assert_eq!(json("status eth0")["stale_lists"], serde_json::json!([]));
    wait_for_stale(0);
}

#[test]
#[ignore = "needs root"]
fn a_list_that_comes_to_cover_the_gateway_needs_force_once() {
    let server = Server::start();
    route_through(&server, "192.0.2.254");
    limiter(&with_lists(&server));
    server.file("a.txt", "192.0.2.0/24\n");
    server.file("b.txt", "10.0.0.3\n");
    assert_says(&refused("reload eth0"), &["a.txt:1", "default gateway", "--force"]);
    assert_eq!(passing(&server, [1, 2, 3]), [0, 1, 0]);
    limiter("reload eth0 --force");
    server.file("a.txt", "192.0.2.0/24\n10.0.0.4\n");
    limiter("reload eth0");
    assert_eq!(passing(&server, [1, 4]), [1, 0]);
}

#[test]
#[ignore = "needs root"]
fn the_lists_of_rules_are_reloaded_and_guarded_too() {
    let server = Server::start();
    route_through(&server, "192.0.2.254");
    server.file("all.csv", "ip,kind\n10.0.0.1,bad\n10.0.0.2,good\n");
    let policy = "[[rule]]\nname = 'listed'\naction = 'drop'\n\
                  from_files = [{ file = 'all.csv', where = { kind = 'bad' } }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    server.file("all.csv", "ip,kind\n10.0.0.1,good\n10.0.0.2,bad\n");
    limiter("reload eth0");
    server.file("all.csv", "ip,kind\n192.0.2.254,bad\n");
    assert_says(&refused("reload eth0"), &["\"listed\"", "default gateway"]);
    assert_eq!(passing(&server, [1, 2]), [1, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_reload_waits_for_the_end_of_a_trial() {
    let server = Server::start();
    limiter(&format!("{} --confirm-within 1h", with_lists(&server)));
    server.file("a.txt", "10.0.0.3\n");
    assert_says(&refused("reload eth0"), &["on trial"]);
    assert_eq!(passing(&server, [1, 3]), [0, 1]);
}

#[test]
#[ignore = "needs root"]
fn an_exported_policy_that_names_its_files_goes_on_following_them() {
    let server = Server::start();
    server.file("a.txt", "10.0.0.1\n");
    server.file("all.csv", "ip,kind\n10.0.0.2,bad\n10.0.0.3,good\n");
    let policy = "deny_files = ['a.txt']\n[[rule]]\nname = 'listed'\naction = 'drop'\n\
                  from_files = [{ file = 'all.csv', where = { kind = 'bad' } }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    limiter("set eth0 --allow 192.0.2.9");
    assert_says(&warnings("status eth0 --config"), &["--name-files"]);
    let exported = limiter("status eth0 --config --name-files");
    assert!(!exported.contains("10.0.0."), "{exported}");
    let applied = limiter(&format!("apply eth0 {}", server.file("exported.toml", &exported)));
    assert_says(&applied, &["Nothing has changed"]);
    server.file("a.txt", "10.0.0.4\n");
    limiter("reload eth0");
    assert_eq!(passing(&server, [1, 2, 3, 4]), [1, 0, 1, 0]);
}

#[test]
#[ignore = "needs root"]
fn an_allow_list_or_a_customers_file_that_has_lost_most_of_its_rows_needs_force() {
    let server = Server::start();
    let write = |rows: u32| {
        let each = |row: fn(u32) -> String| String::from_iter((1..=rows).map(row));
        server.file("allow.txt", &each(|host| format!("10.0.0.{host}\n")));
        server.file("plans.csv", &each(|host| format!("c{host},10.0.1.{host},1mbit,1mbit\n")));
    };
    let policy = "allow_files = 'allow.txt'\ndeny = '10.0.0.0/24'\ncustomers = 'plans.csv'
                  rule = [{ name = 'a', limit = [{ per = 'customer', rate = '1mbit' }] }]";
    let policy = server.file("policy.toml", policy);
    let state = server.path("state");
    let attach = format!("attach eth0 --config {policy} --state-dir {state}");
    write(100);
    limiter(&attach);
    write(2);
    assert_says(
        &errors_at_exit(1, "reload eth0"),
        &["from 100 entries to 2", "100 customers to 2", "--force"],
    );
    limiter("detach eth0");
    assert_says(&warnings(&attach), &["from 100 entries to 2"]);
    assert_eq!(passing(&server, [2, 100]), [1, 1]);
    limiter("reload eth0 --force");
    assert_eq!(passing(&server, [2, 100]), [1, 0]);
    assert_eq!(json("status eth0")["customers"]["count"], 2);
}

#[test]
#[ignore = "needs root"]
fn a_feed_of_only_comments_is_taken_with_force_and_then_stays_good() {
    let server = Server::start();
    let attach = format!("{} --state-dir {}", with_lists(&server), server.path("state"));
    let rule = "rule = [{ name = 'listed', from_files = 'a.txt', action = 'drop' }]";
    let policy = server.file("policy.toml", &format!("deny_files = ['a.txt', 'b.txt']\n{rule}"));
    limiter(&attach);
    server.file("a.txt", "");
    assert_says(&errors_at_exit(1, "reload eth0 --force"), &["empty"]);
    server.file("a.txt", "; nobody is listed today\n");
    assert_says(&errors_at_exit(1, "reload eth0"), &["empty", "--force"]);
    assert_eq!(passing(&server, [1, 2, 3]), [0, 0, 1]);
    assert_says(&limiter("reload eth0 --force"), &["a.txt: 0 added, 1 removed"]);

    limiter("reload eth0");
    limiter(&format!("apply eth0 {}", server.file("saved.toml", &limiter("status eth0 --config"))));
    limiter(&format!("apply eth0 {policy}"));
    limiter("detach eth0");
    limiter(&attach);
    assert_eq!(json("status eth0")["stale_lists"], serde_json::json!([]));
    assert_eq!(passing(&server, [1, 2, 3]), [1, 0, 1]);
}
