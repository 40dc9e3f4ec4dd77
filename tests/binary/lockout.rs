use std::net::{TcpListener, TcpStream};

use limiter_tests::server::{Server, assert_says, command, json, limiter, refusal, refused, shell};

#[test]
#[ignore = "needs root"]
fn denying_or_banning_the_gateway_needs_force() {
    let server = Server::start();
    server.add_addresses();
    shell("ip route add default nexthop via 192.0.2.253 nexthop via 192.0.2.254");
    server.file("bogons.txt", "10.0.0.0/8\n192.0.2.254/31\n");
    let file = server.file("policy.toml", "deny_files = ['bogons.txt']");
    let complaint = ["192.0.2.254/31", "bogons.txt:2", "default gateway 192.0.2.254", "--force"];
    assert_says(&refused(&format!("attach eth0 --config {file}")), &complaint);

    limiter(&format!("attach eth0 --config {file} --allow 192.0.2.254"));
    assert_says(&refused("set eth0 --disallow 192.0.2.254"), &complaint);
    assert_says(&refused(&format!("apply eth0 {file}")), &complaint);
    assert_says(&refused("ban eth0 192.0.2.0/24"), &["default gateway 192.0.2.253"]);
    assert_eq!(json("stats eth0")["bans"], serde_json::json!([]));
    limiter("ban eth0 192.0.2.0/24 --force");
    limiter(&format!("apply eth0 {file} --force"));
}

#[test]
#[ignore = "needs root"]
fn banning_a_connected_ssh_client_needs_force() {
    let server = Server::start();
    server.add_addresses();
    limiter("attach eth0 --rate 1000pps");
    let _listener = TcpListener::bind("192.0.2.1:22").unwrap();
    let _session = server.client.run(|| Ok(TcpStream::connect("192.0.2.1:22")?)).unwrap();
    assert_says(&refused("ban eth0 192.0.2.0/28"), &["SSH client 192.0.2.7"]);

    let over_another_port = command("ban eth0 2001:db8::/32")
        .env("SSH_CONNECTION", "2001:db8::5 40000 2001:db8::1 2222")
        .output();
    assert_says(&refusal(over_another_port.unwrap()), &["SSH client 2001:db8::5"]);
    limiter("ban eth0 192.0.2.8");
}

#[test]
#[ignore = "needs root"]
fn the_ipv6_gateway_of_an_ipv4_route_is_protected() {
    let _server = Server::start();
    std::fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "0").unwrap();
    shell("ip -4 route add default via inet6 fe80::1 dev eth0");
    limiter("attach eth0 --rate 1000pps");
    assert_says(&refused("ban eth0 fe80::/64"), &["default gateway fe80::1"]);
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_drops_a_connected_ssh_client_needs_force() {
    let server = Server::start();
    server.add_addresses();
    let _listener = TcpListener::bind("192.0.2.1:22").unwrap();
    let _session = server.client.run(|| Ok(TcpStream::connect("192.0.2.1:22")?)).unwrap();
    let file = |rules: &str| server.file("policy.toml", &format!("rule = [{rules}]"));
    let dropping = |conditions: &str| format!("{{ name = 'x', {conditions}, action = 'drop' }}");
    let complaint = ["the rule \"x\" drops", "SSH client 192.0.2.7", "--force"];
    let port = dropping("port = 22");
    assert_says(&refused(&format!("attach eth0 --config {}", file(&port))), &complaint);

    limiter("attach eth0 --rate 1000pps");
    for conditions in [
        "syn = true",
        "to = '192.0.2.1'",
        "direction = 'egress', source_port = 22",
        "direction = 'egress', established = false",
        "syn = true, length = 60",
    ] {
        assert_says(&refused(&format!("apply eth0 {}", file(&dropping(conditions)))), &complaint);
    }
    for harmless in [
        dropping("protocol = 'udp'"),
        dropping("tcp_flags = '!syn', established = false"),
        dropping("port = 22, dry_run = true"),
        dropping("direction = 'egress', port = 22"),
        format!("{{ name = 'office', from = '192.0.2.0/24' }}, {port}"),
    ] {
        limiter(&format!("apply eth0 {}", file(&harmless)));
    }

    limiter(&format!("apply eth0 {} --force", file(&port)));
    limiter("set eth0 --dry-run");
    assert_says(&refused("set eth0 --dry-run=false"), &complaint);
    limiter("set eth0 --dry-run=false --force");
    limiter(&format!("apply eth0 {}", file(&format!("{port}, {{ name = 'rest' }}"))));
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_drops_all_from_the_gateway_needs_force() {
    let server = Server::start();
    server.add_addresses();
    shell("ip route add default via 192.0.2.254");
    let all = "{ name = 'all', action = 'drop' }";
    let file = server.file("policy.toml", &format!("rule = [{all}]"));
    assert_says(
        &refused(&format!("attach eth0 --config {file}")),
        &["default gateway 192.0.2.254"],
    );
    let file =
        server.file("policy.toml", &format!("rule = [{{ name = 'ssh', port = 22 }}, {all}]"));
    limiter(&format!("attach eth0 --config {file}"));
}
