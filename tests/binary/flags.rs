//! What the flags of `attach` and `set` do to rules.

use limiter_tests::{
    frames::{tcp, udp_between, v4},
    server::{Server, assert_says, json, limiter, refused, shell, warnings, wrong_usage},
};
use serde_json::json;

const TWO_RULES: &str = "
[[rule]]
name = 'dns'
port = 53
limit = [{ rate = '1/day', capacity = 2 }, { per = 'all', rate = '1000pps' }]
[[rule]]
name = 'web'
port = 80
limit = [{ rate = '1/day', capacity = 3 }, { per = 'all', rate = '1000pps' }]";

fn attach_two_rules(server: &Server) {
    limiter(&format!("attach eth0 --config {}", server.file("two.toml", TWO_RULES)));
}

/// How many of five datagrams pass, to each port.
fn passing<const N: usize>(server: &Server, source: u32, ports: [u16; N]) -> [usize; N] {
    ports.map(|port| server.passes(&udp_between(v4(source), 9, port, 0), 5))
}

#[test]
#[ignore = "needs root"]
fn set_prints_only_what_has_changed() {
    let server = Server::start();
    attach_two_rules(&server);
    let said = limiter("set eth0 --allow 10.0.0.9");
    assert_eq!(said, "Changed eth0, keeping its buckets and counters:\n  + allow 10.0.0.9\n");
    assert_eq!(limiter("set eth0 --allow 10.0.0.9"), "Nothing has changed on eth0.\n");
}

#[test]
#[ignore = "needs root"]
fn protocol_and_port_narrow_the_limit_and_the_rest_is_said_to_pass() {
    let server = Server::start();
    let said = limiter("attach eth0 --rate 2/day --protocol udp --port 53,100-200 --port 999");
    for said in [&said, &limiter("status eth0 --verbose")] {
        assert_says(said, &["udp, port 53 or 100-200 or 999", "other traffic is not limited"]);
    }
    assert!(!said.contains("SSH") && !said.contains("replies"), "{said}");
    assert_eq!(passing(&server, 1, [150, 53, 999, 54]), [2, 0, 0, 5]);
    assert_eq!(server.passes(&tcp(v4(1), 53, true, false), 5), 5);
    assert_eq!(
        json("status eth0")["rules"][0]["match"],
        json!({ "protocol": ["udp"], "port": ["53", "100-200", "999"] })
    );
}

#[test]
#[ignore = "needs root"]
fn set_replaces_each_condition_or_takes_it_off() {
    let server = Server::start();
    let said = limiter("attach eth0 --rate 2/day --protocol tcp --port 22 --syn");
    assert!(said.contains("SSH") && !said.contains("replies"), "{said}");
    let passes = |port, syn| server.passes(&tcp(v4(1), port, syn, !syn), 5);
    assert_eq!([passes(22, true), passes(22, false), passes(80, true)], [2, 5, 5]);
    assert_says(&wrong_usage("set eth0 --protocol udp"), &["udp has no SYN", "--syn=false"]);

    limiter("set eth0 --port 80 --syn=false");
    assert_eq!([passes(22, true), passes(80, false)], [5, 0]);
    let said = limiter("set eth0 --port any --protocol any");
    assert!(!said.contains("not limited"), "{said}");
    assert_eq!(passing(&server, 1, [9]), [0]);
}

#[test]
#[ignore = "needs root"]
fn set_changes_the_rule_that_it_names_and_no_other() {
    let server = Server::start();
    attach_two_rules(&server);
    assert_eq!(passing(&server, 1, [53, 80]), [2, 3]);
    let before = json("status eth0");
    limiter("set eth0 --rule web --capacity 4 --port 8080 --share first-come");
    assert_eq!(passing(&server, 1, [53, 8080, 80]), [0, 0, 5]);
    assert_eq!(passing(&server, 2, [53, 8080]), [2, 4]);

    limiter("set eth0 --rule web --dry-run");
    assert_eq!(passing(&server, 2, [53, 8080]), [0, 5]);
    let after = json("status eth0");
    assert_eq!((&after["rules"][0], &after["dry_run"]), (&before["rules"][0], &json!(false)));
    assert_eq!(after["rules"][1]["limits"][1]["share"], "first-come");
    limiter("set eth0 --rule web --no-dry-run");
    assert_eq!(passing(&server, 2, [8080]), [0]);
}

#[test]
#[ignore = "needs root"]
fn set_lists_the_rules_when_it_cannot_tell_which_is_meant() {
    let server = Server::start();
    attach_two_rules(&server);
    let before = limiter("status eth0 --config");
    assert_says(&refused("set eth0 --port 5"), &["2 rules", "--rule", r#""dns", "web""#]);
    assert_says(&refused("set eth0 --rule wbe --dry-run"), &[r#""wbe""#, r#""dns", "web""#]);
    assert_says(&wrong_usage("set eth0 --rule web --allow 10.0.0.1"), &["--allow", "whole policy"]);
    assert_eq!(limiter("status eth0 --config"), before);
}

#[test]
#[ignore = "needs root"]
fn set_says_so_if_a_dry_run_goes_on() {
    let server = Server::start();
    attach_two_rules(&server);
    limiter("set eth0 --dry-run");
    assert_says(&warnings("set eth0 --rule web --no-dry-run"), &["whole policy", "dry run"]);
    limiter("set eth0 --rule web --dry-run");
    assert_says(&warnings("set eth0 --no-dry-run"), &[r#""web""#, "--rule"]);
    assert_eq!(warnings("set eth0 --rule web --no-dry-run"), "");
}

#[test]
#[ignore = "needs root"]
fn set_warns_of_the_mistakes_that_it_brings_and_not_of_older_ones() {
    let server = Server::start();
    assert_says(&warnings("attach eth0 --rate 100M"), &["100mbit"]);
    assert_eq!(warnings("set eth0 --dry-run"), "");
    assert_eq!(warnings("set eth0 --rate 100mbit"), "");
    assert_says(&warnings("set eth0 --burst 200"), &["200 bytes"]);
    limiter("detach eth0");

    attach_two_rules(&server);
    assert_says(&warnings("set eth0 --rule dns --port any"), &[r#""web" can never match"#]);
    assert_eq!(warnings("set eth0 --rule dns --capacity 9"), "");
}

#[test]
#[ignore = "needs root"]
fn taking_the_last_limit_off_passes_everything_and_never_drops_it() {
    let server = Server::start();
    limiter("attach eth0 --total-rate 1/day --action drop");
    limiter("set eth0 --total-rate off");
    assert_eq!(passing(&server, 1, [53]), [5]);
    assert_says(&wrong_usage("set eth0 --action drop"), &["has none", "--rate"]);
    assert_eq!(passing(&server, 1, [53]), [5]);
}

#[test]
#[ignore = "needs root"]
fn a_rule_is_changed_once_the_attach_is_confirmed_in_generic_mode() {
    let server = Server::start();
    let file = server.file("two.toml", TWO_RULES);
    limiter(&format!("attach eth0 --config {file} --mode generic --confirm-within 1m"));
    assert_eq!(passing(&server, 1, [53, 80]), [2, 3]);
    assert_says(&refused("set eth0 --rule dns --port 54"), &["on trial"]);
    limiter("confirm eth0");
    limiter("set eth0 --rule dns --port 54");
    assert_eq!(passing(&server, 1, [53, 54, 80]), [5, 0, 0]);
}

#[test]
#[ignore = "needs root"]
fn set_moves_a_drop_rule_or_makes_it_a_dry_run_and_keeps_the_guard() {
    let server = Server::start();
    server.add_addresses();
    shell("ip route add default via 192.0.2.254");
    let policy = format!("[[rule]]\nname = 'ntp'\nport = 123\naction = 'drop'{TWO_RULES}");
    limiter(&format!("attach eth0 --config {}", server.file("three.toml", &policy)));
    limiter("set eth0 --rule ntp --port 19");
    assert_eq!(passing(&server, 1, [123, 19]), [5, 0]);
    assert_eq!(json("status eth0")["rules"][0]["drops_all"], true);
    assert_says(&refused("set eth0 --rule ntp --port any"), &["default gateway", "--force"]);

    limiter("set eth0 --rule ntp --dry-run --port any");
    assert_eq!(passing(&server, 1, [19]), [5]);
    assert_says(&refused("set eth0 --rule ntp --no-dry-run"), &["default gateway"]);
    limiter("set eth0 --rule ntp --no-dry-run --port 19 --rate 2/day");
    assert_eq!(passing(&server, 2, [19]), [2]);
}

#[test]
#[ignore = "needs root"]
fn without_a_rule_s_name_the_total_is_the_one_at_the_top() {
    let server = Server::start();
    let policy =
        "limit = [{ per = 'all', rate = 200 }]\nrule = [{ name = 'a', port = 1 }, { name = 'b' }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    limiter("set eth0 --total-rate 5000pps --share first-come");
    limiter("set eth0 --rule a --total-rate 10pps");
    let status = json("status eth0");
    assert_eq!(
        [&status["limits"][0]["rate"], &status["limits"][0]["share"]],
        ["5000pps", "first-come"]
    );
    assert_eq!(status["rules"][0]["limits"][0]["rate"], "10pps");
    limiter("set eth0 --total-rate off");
    assert_eq!(json("status eth0")["limits"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root"]
fn a_total_for_a_policy_of_several_rules_is_over_all_of_them() {
    let server = Server::start();
    let rules = "rule = [{ name = 'a', port = 1 }, { name = 'b', limit = [{ rate = 100 }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", rules)));
    limiter("set eth0 --total-rate 10/hour --share first-come");
    assert_eq!([1, 2].map(|port| server.passes(&udp_between(v4(1), 9, port, 18), 7)), [7, 3]);
}
