//! The network's file, and the customers under it.

use serde_json::Value;

use crate::{
    Outcome,
    captures::{at, pcap, udp},
    limiter_reading,
};

const POLICY: &str = "customers = 'customers'\nnetwork = 'network'
    [[rule]]\nname = 'a'\ndirection = 'both'\naction = 'delay'
    limit = [{ per = 'customer', rate = '1mbit' }]";

const ANN: &str = "name,addresses,down,up,parent\nAnn,10.0.0.1,1mbit,1mbit,North\n";
const HEADING: &str = "name,parent,down,up\n";

/// Runs a command whose last argument is a policy with these two files.
fn run(command: &str, customers: &str, network: &str, input: &[u8]) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [("policy", POLICY), ("customers", customers), ("network", network)] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    limiter_reading(&format!("{command} {}/policy", directory.path().display()), input)
}

fn check(customers: &str, network: &str) -> Outcome {
    run("check", customers, network, &[])
}

/// `count` nodes, each under the one before it. The last is North.
fn chain(count: usize) -> String {
    let name = |number| if number == count { "North".into() } else { format!("n{number}") };
    let row = |number| {
        let parent = if number == 1 { String::new() } else { name(number - 1) };
        format!("{},{parent},1gbit,1gbit\n", name(number))
    };
    HEADING.to_owned() + &String::from_iter((1..=count).map(row))
}

#[test]
fn a_broken_tree_is_refused_with_its_line() {
    for (rows, error) in [
        ("North,Hill,1gbit,1gbit", "network:2: the network has no node named \"Hill\""),
        ("Hill,,1gbit,1gbit\nNorth,hill,1gbit,1gbit", "write \"Hill\""),
        ("North,North,1gbit,1gbit", "network:2: the parents of \"North\" lead back"),
        (
            "North,A,1gbit,1gbit\nA,B,1gbit,1gbit\nB,A,1gbit,1gbit",
            "network:3: the parents of \"A\"",
        ),
        ("North,,1gbit,1gbit\nNorth,,1gbit,1gbit", "network:3: two nodes are named"),
        ("North,,1gbit,100", "network:2: the rate \"100\" is not in bits"),
        ("North,,1,200mbit,1gbit", "network:2: this row has more than 4 columns"),
        ("North,,1gbit,1gbit\n#7,North,1mbit,1mbit", "network:3: this could be a comment"),
        ("North,,0,1gbit", "8kbit or more"),
        ("South,,1gbit,1gbit", "customers:2: the network has no node named \"North\""),
    ] {
        check(ANN, &format!("{HEADING}{rows}\n")).assert_refused(1, error);
    }
    let node = r#""North": {"downloadBandwidthMbps": 9, "uploadBandwidthMbps": 9}"#;
    check(ANN, &format!("{{{node}, {node}}}")).assert_refused(1, "two nodes are named");
}

#[test]
fn a_tree_has_up_to_ten_thousand_nodes_and_eight_levels() {
    let with_more = |count| {
        let rows = (0..count).map(|number| format!("s{number},n1,1gbit,1gbit\n"));
        check(ANN, &(chain(8) + &String::from_iter(rows)))
    };
    assert!(with_more(9992).out.contains("10,000 nodes"));
    with_more(9993).assert_refused(1, "more than 10000 nodes");
    check(ANN, &chain(9)).assert_refused(1, "network:10: \"North\" is more than 8 nodes deep");
}

#[test]
fn the_files_of_libreqos_load_as_they_are() {
    let customers = "# from the billing system
Circuit ID,Circuit Name,Device ID,Device Name,Parent Node,MAC,IPv4,IPv6,Download Min Mbps,Upload Min Mbps,Download Max Mbps,Upload Max Mbps,Comment
1,\"Farm, east\",1,Roof,North,,\"10.0.0.1, 10.0.0.2\",2001:db8::/56,1,1,50,10,
1,\"Farm, east\",2,Barn,North,,10.0.0.3,,1,1,50,10
2,Mill,3,Office,Hill,,10.0.1.0/29,,0.5,0.5,2.5,1,
";
    let network = r#"{"Hill": {"downloadBandwidthMbps": 300, "uploadBandwidthMbps": 100, "type": "Site",
        "children": {"North": {"downloadBandwidthMbps": 80, "uploadBandwidthMbps": 20}}}}"#;
    let checked = run("check --json", customers, network, &[]).json_lines().remove(0);
    assert_eq!([&checked["customers"]["count"], &checked["network"]["count"]], [2, 2]);
    let warnings = checked["warnings"].as_array().unwrap();
    assert!(warnings.len() == 1 && warnings[0].to_string().contains("minimum rates are not used"));
}

#[test]
fn a_row_or_a_column_that_may_surprise_gets_a_warning() {
    for (customers, warning) in [
        (ANN.replace("10.0.0.1", "100.64.0.77/24"), "is taken as all of 100.64.0.0/24"),
        (ANN.replace("parent", "sector"), "no customer is under any node"),
        (ANN.replace("parent", "parent,quota"), "\"quota\" can have no effect"),
        (ANN.replace("parent", "parent,min down"), "minimum rates are not used"),
    ] {
        check(&customers, &chain(1)).assert_refused(0, warning);
    }
}

#[test]
fn replay_shares_a_full_node_between_its_customers() {
    let customers = format!("{ANN}Bob,10.0.0.2,1mbit,1mbit,North\n").replace("1mbit", "5mbit");
    let network = format!("{HEADING}North,,1gbit,4mbit\n");
    // For two seconds, Ann sends 15 Mbit/s and Bob 5.
    let source = |time: u64| if time.is_multiple_of(4) { "10.0.0.2" } else { "10.0.0.1" };
    let frames = (0..10_000).map(|time| at(time * 200, &udp(source(time), 53, 472)));
    let capture = pcap(&Vec::from_iter(frames));
    let outcome = run("replay - --json --config", &customers, &network, &capture);
    let replayed = outcome.json_lines().remove(0);
    let bytes = |customer: &Value| customer["passed"]["bytes"].as_u64().unwrap();
    let passed = Vec::from_iter(replayed["customers"].as_array().unwrap().iter().map(bytes));
    assert!(
        passed.len() == 2 && passed.iter().all(|bytes| bytes.abs_diff(500_000) < 50_000),
        "{passed:?}"
    );
    assert!(replayed["reasons"]["node_limit"]["packets"].as_u64() > Some(2000));
}
