//! Bonds, VLANs, bridges and tunnels, which only a guest's kernel is sure to have.

use limiter_tests::{
    frames::{changed, udp, v4},
    server::{ETH, Server, assert_says, json, limiter, packets, refused, shell, warnings},
    wire::Wire,
};

const TEN: &str = "--rate 10/min --capacity 10";

fn add_second_link(server: &Server) {
    server.namespace.connect(&server.client, "eth1").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_bond_has_one_limit_over_its_members_and_a_member_points_to_it() {
    let server = Server::start();
    add_second_link(&server);
    shell("ip link add bond0 type bond mode balance-xor && ip link set bond0 up");
    shell("for it in eth0 eth1; do ip link set $it down; ip link set $it master bond0; done");
    for mode in ["native", "generic"] {
        limiter(&format!("attach bond0 {TEN} --mode {mode}"));
        assert_says(&refused(&format!("attach eth0 {TEN}")), &["bond0 has an XDP", "--mode tc"]);
        for link in [ETH, "eth1"] {
            Wire::sender(&server.client, link).send(&udp(v4(1)), 50);
        }
        limiter("set bond0 --capacity 11");
        assert_eq!(packets(&json("stats bond0")), (10, 90), "{mode}");
        limiter("detach bond0");
    }
    assert_says(&warnings(&format!("attach eth0 {TEN}")), &["member of bond0", "attach to bond0"]);
}

#[test]
#[ignore = "needs root"]
fn a_bond_in_a_mode_without_xdp_names_the_modes() {
    let _server = Server::start();
    shell("ip link add bond0 type bond mode broadcast");
    assert_says(&refused(&format!("attach bond0 {TEN} --mode native")), &["active-backup"]);
    limiter(&format!("attach bond0 {TEN} --mode generic"));
    assert_says(&limiter("status bond0"), &["merged below bond0", "--mode tc"]);
}

#[test]
#[ignore = "needs root"]
fn a_vlan_is_limited_by_itself_and_points_to_its_parent() {
    let server = Server::start();
    shell("ip link add link eth0 name eth0.7 type vlan id 7 && ip link set eth0.7 up");
    let attach = format!("attach eth0.7 {TEN} --mode generic");
    assert_says(&warnings(&attach), &["merged below", "attach to eth0,"]);
    for vlan in [7, 8] {
        let tagged = limiter_tests::frames::tagged(&udp(v4(1)), &[0x8100]);
        server.sender().send(&changed(tagged, 14, &[0, vlan]), 100);
    }
    assert_eq!(packets(&json("stats eth0.7")), (10, 90));
    assert_says(&refused(&format!("attach eth0 {TEN}")), &["eth0.7 has an XDP program"]);
}

#[test]
#[ignore = "needs root"]
fn a_bridge_warns_of_its_ports_and_a_port_limits_what_crosses() {
    let server = Server::start();
    add_second_link(&server);
    shell("ip link add br0 type bridge mcast_snooping 0 && ip link set br0 up");
    shell("ip link set eth0 master br0 && ip link set eth1 master br0");
    let crossing = || {
        let receiver = Wire::ip_receiver(&server.client, "eth1");
        server.sender().send(&changed(udp(v4(1)), 0, &[2, 0, 0, 0, 0, 9]), 100);
        receiver.drain().len()
    };
    let ports = ["between its ports (eth0, eth1)", "attach to each port"];
    assert_says(&limiter("doctor br0"), &ports);
    assert_says(&warnings(&format!("attach br0 {TEN}")), &ports);
    assert_says(&limiter("status br0"), &ports);
    assert_says(json("status br0")["warnings"][0].as_str().unwrap(), &ports[..1]);
    assert_eq!(crossing(), 100);
    limiter("detach br0");
    limiter(&format!("attach eth0 {TEN}"));
    assert_eq!(json("status eth0")["warnings"], serde_json::json!([]));
    assert_eq!(crossing(), 10);
}

#[test]
#[ignore = "needs root"]
fn an_ip_tunnel_is_refused_with_its_carrier_and_the_key_to_use() {
    let _server = Server::start();
    for kind in ["gre", "ipip"] {
        shell(&format!("ip link add {kind}1 type {kind} remote 192.0.2.7 dev eth0"));
        assert_says(&refused(&format!("attach {kind}1 {TEN}")), &["attach to eth0", "`tunnels`"]);
    }
}
