//! `replay --config`, with and without `--suggest`.

use fastrand::Rng;
use pcap_file::DataLink;
use serde_json::{Value, json};

use crate::{
    Outcome,
    captures::{CLIENTS, Seen, at, packets, pcap, pcap_of, syn, tcp, udp, udp_between},
    limiter_reading,
};

fn run(capture: &[u8], policy: &str, flags: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), policy).unwrap();
    let arguments = format!("replay - --config {} {flags}", file.path().display());
    limiter_reading(arguments.trim_end(), capture)
}

#[track_caller]
fn replayed(capture: &[u8], policy: &str) -> Value {
    run(capture, policy, "--json --top 5000").json_lines().remove(0)
}

#[track_caller]
fn proposed(capture: &[u8], policy: &str) -> Vec<Value> {
    run(capture, policy, "--json --suggest").json_lines()[0]["limits"].as_array().unwrap().clone()
}

/// The policy with each limit's keys set as `choose` says, as an operator would edit it.
fn edited(policy: &str, limits: &[Value], choose: impl Fn(usize, &[Value]) -> Value) -> String {
    let mut policy: toml::Value = toml::from_str(policy).unwrap();
    for (number, limit) in limits.iter().enumerate() {
        let owner = match limit["rule"].as_str() {
            None => &mut policy,
            name => {
                let mut rules = policy["rule"].as_array_mut().unwrap().iter_mut();
                rules.find(|rule| rule["name"].as_str() == name).unwrap()
            }
        };
        let keys =
            owner["limit"][limit["index"].as_u64().unwrap() as usize].as_table_mut().unwrap();
        let chosen = choose(number, limit["suggestions"].as_array().unwrap());
        for key in ["rate", "capacity", "peak_rate", "peak_capacity"] {
            if let Some(value) = chosen.get(key) {
                keys.insert(key.into(), toml::Value::try_from(value).unwrap());
            }
        }
    }
    toml::to_string(&policy).unwrap()
}

fn generous(policy: &str, limits: &[Value]) -> String {
    edited(policy, limits, |_, suggestions| suggestions[0].clone())
}

fn within_limit(report: &Value) -> u64 {
    report["reasons"]["within_limit"]["packets"].as_u64().unwrap()
}

/// A minute of 1,200 sources in both families, a few of them busy, to two ports of four hosts.
fn busy_minute() -> Vec<Seen> {
    let mut random = Rng::with_seed(2);
    let mut seen = Vec::new();
    for n in 0..1200 {
        for _ in 0..3000 / (1 + n) + random.usize(1..3) {
            let host = random.u8(1..5);
            let (from, to) = match n % 3 {
                0 => (format!("2001:db8:{}:{n}::1", n % 7), format!("2001:db8:ffff:{host}::1")),
                _ => (format!("10.0.{}.{}", n / 100, n % 100), format!("192.0.2.{host}")),
            };
            let ports = [random.u16(4000..4003), [53, 443][random.usize(..2)]];
            let packet = udp_between([&from, &to], ports, random.usize(..1200));
            seen.push(at(random.u64(..60_000_000), &packet));
        }
    }
    seen.sort_by_key(|seen| seen.microseconds);
    seen
}

/// So many packets of 100 bytes from one source, so many milliseconds apart.
fn steady(source: &str, count: u64, gap: u64) -> Vec<Seen> {
    (0..count).map(|n| at(n * gap * 1000, &udp(source, 53, 72))).collect()
}

fn one_rule(limit: &str) -> String {
    format!("rule = [{{ name = 'only', limit = [{{ {limit} }}] }}]")
}

const EVERY_KEY: &str = r#"
    limit = [{ per = "all", rate = "1mbit" }]

    [[rule]]
    name = "dns"
    port = 53
    limit = [{ per = "all", rate = "9pps" }, { rate = "9pps" }, { per = "subnet", rate = "1mbit" }]

    [[rule]]
    name = "rest"
    limit = [{ per = "destination", rate = "9pps" }, { per = "flow", rate = "9pps" }, { rate = "1mbit" }]
"#;

#[test]
fn every_limit_gets_numbers_in_the_order_of_the_file() {
    let limits = proposed(&pcap(&busy_minute()), EVERY_KEY);
    let names = limits
        .iter()
        .map(|limit| json!([limit["rule"], limit["index"], limit["per"], limit["unit"]]));
    let expected = json!([
        ["dns", 0, "all", "tokens"],
        ["dns", 1, "source", "tokens"],
        ["dns", 2, "subnet", "bytes"],
        ["rest", 0, "destination", "tokens"],
        ["rest", 1, "flow", "tokens"],
        ["rest", 2, "source", "bytes"],
        [null, 0, "all", "bytes"],
    ]);
    assert_eq!(names.collect::<Value>(), expected);
    assert_eq!([0, 2, 3, 6].map(|number| &limits[number]["buckets"]), [1, 12 + 7, 8, 1]);
    assert!(limits[4]["buckets"].as_u64() > limits[5]["buckets"].as_u64());
}

#[test]
fn the_proposed_policy_drops_nothing_and_no_limit_of_it_has_much_to_spare() {
    let seen = busy_minute();
    let capture = pcap(&seen);
    let total = seen.len() as u64;
    let limits = proposed(&capture, EVERY_KEY);
    assert_eq!(packets(&replayed(&capture, &generous(EVERY_KEY, &limits))), [total, 0]);
    for tightened in 0..limits.len() {
        let policy = edited(EVERY_KEY, &limits, |number, suggestions| {
            let mut chosen = suggestions[0].clone();
            if number == tightened {
                chosen["capacity"] = (chosen["capacity"].as_u64().unwrap() * 9 / 10).into();
            }
            chosen
        });
        assert!(packets(&replayed(&capture, &policy))[1] > 0, "{}", limits[tightened]);
    }
}

#[test]
fn a_tighter_proposal_limits_as_many_sources_as_it_says() {
    let capture = pcap(&busy_minute());
    let limits = proposed(&capture, EVERY_KEY);
    for tightened in [1, 5] {
        let tightest = limits[tightened]["suggestions"].as_array().unwrap().last().unwrap();
        let policy = edited(EVERY_KEY, &limits, |number, suggestions| {
            if number == tightened { tightest } else { &suggestions[0] }.clone()
        });
        let report = replayed(&capture, &policy);
        let sources = report["sources"].as_array().unwrap().iter();
        let limited = sources.filter(|source| packets(source)[1] > 0).count();
        assert_eq!(tightest["buckets_limited"], limited);
        assert!((1..=12).contains(&limited) && tightest["percent"] == 99.0, "{tightest}");
    }
}

#[test]
fn a_limit_over_all_rules_fits_their_sum() {
    let policy = "limit = [{ per = 'all', rate = '1pps' }]
        rule = [{ name = 'a', port = 53, limit = [{ rate = '1pps' }] }, { name = 'b', limit = [{ rate = '1pps' }] }]";
    let both = |n: u64| [53, 80].map(|port| at(n * 10_000, &udp(CLIENTS[0], port, 0)));
    let capture = pcap(&(0..3000).flat_map(both).collect::<Vec<_>>());
    let limits = proposed(&capture, policy);
    let rates: Vec<_> = limits.iter().map(|limit| &limit["suggestions"][0]["rate"]).collect();
    assert_eq!(rates, ["100pps", "100pps", "200pps"]);
    assert_eq!(packets(&replayed(&capture, &generous(policy, &limits))), [6000, 0]);
}

#[test]
fn a_limit_over_all_rules_is_told_from_its_like_and_sees_what_matches_no_rule() {
    let policy = "limit = [{ per = 'all', rate = '1pps' }, { rate = '1pps' }]
        rule = [{ name = 'a', port = 53, limit = [{ rate = '1pps' }] }]";
    let both = |n: u64| [53, 80].map(|port| at(n * 10_000, &udp(CLIENTS[0], port, 0)));
    let capture = pcap(&(0..3000).flat_map(both).collect::<Vec<_>>());
    let limits = proposed(&capture, policy);
    let rates: Vec<_> = limits.iter().map(|limit| &limit["suggestions"][0]["rate"]).collect();
    assert_eq!(rates, ["100pps", "200pps", "200pps"]);
    assert_eq!(packets(&replayed(&capture, &generous(policy, &limits))), [6000, 0]);
}

#[test]
fn each_meter_gets_numbers_in_its_own_terms_that_keep_all_within_the_limit() {
    let [fast, slow] = [20, 6000].map(|gap| pcap(&steady(CLIENTS[0], 3000, gap)));
    for (capture, limit, expected) in [
        (&fast, "rate = '1pps'", json!({ "rate": "50pps", "capacity": 1 })),
        (&fast, "rate = '1mbit', action = 'delay'", json!({ "rate": "50kbit", "capacity": 100 })),
        (&fast, "rate = '9/s', cost = 3", json!({ "rate": "150/s", "capacity": 3 })),
        (&slow, "rate = '2/min'", json!({ "rate": "10/min", "capacity": 1 })),
        (&fast, "rate = '5/10s', meter = 'sliding-window'", json!({ "rate": "500/10s" })),
        (&fast, "rate = '5pps', meter = 'sliding-window'", json!({ "rate": "50/s" })),
        (&fast, "rate = '1pps', meter = 'srtcm'", json!({ "rate": "50pps", "capacity": 1 })),
        (
            &fast,
            "rate = '1pps', meter = 'trtcm', peak_rate = '2pps'",
            json!({ "rate": "50pps", "capacity": 1, "peak_rate": "50pps", "peak_capacity": 2 }),
        ),
    ] {
        let policy = one_rule(limit);
        let mut expected = expected;
        let limits = proposed(capture, &policy);
        expected["percent"] = 100.0.into();
        expected["buckets_limited"] = 0.into();
        assert_eq!(limits[0]["suggestions"], json!([expected]));
        assert_eq!(within_limit(&replayed(capture, &generous(&policy, &limits))), 3000, "{limit}");
    }
}

#[test]
fn the_text_gives_the_keys_to_set_and_says_where_it_has_none() {
    let policy = "[[rule]]
        name = 'web'
        port = 443
        limit = [{ rate = '1pps' }]
        [[rule]]
        name = 'rest'
        limit = [{ rate = '1pps' }, { rate = '9/min', meter = 'sliding-window' }]";
    let out = run(&pcap(&steady(CLIENTS[0], 5000, 1)), policy, "--suggest").out;
    for phrase in [
        "Rule web, limit 1, now 1pps per source",
        "No packet of the capture",
        "fits 1 source  rate = \"1kpps\"  capacity = 1\n",
        "Use the meter token-bucket",
        "shorter than the window",
    ] {
        assert!(out.contains(phrase), "no {phrase:?} in {out}");
    }
}

#[test]
fn allowed_and_denied_sources_shape_no_proposal() {
    let policy =
        format!("allow = ['10.0.0.1']\ndeny = ['10.0.0.2']\n{}", one_rule("rate = '1pps'"));
    let mut seen = [("10.0.0.1", 1), ("10.0.0.2", 1), ("10.0.0.3", 100)]
        .map(|(source, gap)| steady(source, 500, gap))
        .concat();
    seen.sort_by_key(|seen| seen.microseconds);
    let limit = &proposed(&pcap(&seen), &policy)[0];
    assert_eq!(json!([limit["buckets"], limit["suggestions"][0]["rate"]]), json!([1, "10pps"]));
}

#[test]
fn what_cannot_get_a_proposal_is_refused_by_its_cause() {
    let capture = pcap(&busy_minute());
    let policy = one_rule("per = 'subnet', rate = '1pps'");
    run(&capture, "deny = ['10.0.0.2']", "--suggest").assert_refused(1, "has no limit");
    run(&capture, &policy, "--suggest --max-sources 8").assert_refused(1, "more than 8 subnets");
    run(&pcap(&[]), &policy, "--suggest").assert_refused(1, "no packets");
    run(&capture, &policy, "--suggest --rate 5pps").assert_refused(2, "--rate");
}

#[test]
fn packets_that_may_be_established_are_reported_and_not_guessed() {
    let policy = "[[rule]]
        name = 'open'
        protocol = 'tcp'
        established = true
        [[rule]]
        name = 'rest'
        limit = [{ rate = '1/min', capacity = 2 }]";
    let mut seen = steady(CLIENTS[0], 5, 0);
    seen.extend((0..7).map(|_| at(0, &tcp(CLIENTS[0], 10))));
    let capture = pcap(&seen);
    let expected = json!([{ "rule": "open", "packets": 7 }]);

    let report = replayed(&capture, policy);
    assert_eq!(report["undecided"], expected);
    assert_eq!([packets(&report), packets(&report["sources"][0])], [[2, 3]; 2]);
    let found = &run(&capture, policy, "--suggest --json").json_lines()[0];
    assert_eq!(found["undecided"], expected);
    assert_eq!(found["limits"][0]["suggestions"][0]["capacity"], 5);
    for flags in ["", "--suggest"] {
        assert!(run(&capture, policy, flags).out.contains("7 packets under the rule open"));
    }
}

#[test]
fn a_payload_is_judged_only_if_it_was_captured() {
    let policy = "[[rule]]
        name = 'deep'
        protocol = 'udp'
        payload = { offset = 100, hex = '00' }
        action = 'drop'";
    let seen = [at(0, &udp(CLIENTS[0], 53, 200))];
    let [short, full] =
        [128, 1500].map(|snap| replayed(&pcap_of(DataLink::ETHERNET, snap, &seen), policy));
    assert_eq!(short["undecided"], json!([{ "rule": "deep", "packets": 1 }]));
    assert_eq!(full["undecided"], json!([]));
    assert_eq!([packets(&short), packets(&full)], [[0, 0], [0, 1]]);
}

#[test]
fn an_offender_ranks_above_the_victims_of_a_shared_limit() {
    let policy = "[[rule]]
        name = 'own'
        syn = true
        limit = [{ rate = '1/min', capacity = 1 }]
        [[rule]]
        name = 'shared'
        limit = [{ per = 'all', rate = '1/min', capacity = 10 }]";
    let mut seen = steady("10.0.0.1", 100, 0);
    seen.extend((0..4).map(|_| at(0, &syn("10.0.0.2", 1460))));
    let report = replayed(&pcap(&seen), policy);
    let rows = report["sources"].as_array().unwrap().iter();
    let rows = rows.map(|row| json!([row["source"], packets(row), row["blameless_packets"]]));
    let expected = json!([["10.0.0.2", [1, 3], null], ["10.0.0.1", [10, 90], 90]]);
    assert_eq!(rows.collect::<Value>(), expected);
}

#[test]
fn sources_are_told_apart_as_the_data_path_does() {
    let sources = ["fe80::1", "fe80::2", "64:ff9b::c633:6407", "198.51.100.7"];
    let capture = pcap(&sources.map(|source| at(0, &udp(source, 53, 0))));
    let report = replayed(&capture, &one_rule("rate = '9pps'"));
    let listed = report["sources"].as_array().unwrap().iter().map(|row| row["source"].clone());
    assert_eq!(listed.collect::<Value>(), json!(["198.51.100.7", "fe80::1", "fe80::2"]));
    assert_eq!(crate::captures::report(&capture, "--suggest")["sources"], 3);
}

#[test]
fn a_flood_in_a_capture_is_named_with_its_time() {
    use crate::captures::{WIDE, at, pcap, report, udp, udp_between};
    let queries = (0..100).map(|n| at(n * 100_000, &udp("10.0.0.7", 53, 40)));
    let mut seen: Vec<_> = queries.collect();
    assert_eq!(report(&pcap(&seen), WIDE)["floods"], serde_json::json!([]));
    let answer = udp_between(["10.9.9.9", "192.0.2.1"], [123, 5000], 440);
    seen.extend((0..6000).map(|n| at(10_000_000 + n * 500, &answer)));
    let floods = &report(&pcap(&seen), WIDE)["floods"];
    assert_eq!(floods[0]["traffic"], "UDP from port 123", "{floods}");
    assert!(floods[0]["noticed_after"].as_f64() <= Some(12.0) && floods[1].is_null(), "{floods}");
}
