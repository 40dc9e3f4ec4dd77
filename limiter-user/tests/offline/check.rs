use serde_json::{Value, json};

use crate::{Outcome, limiter};

/// Whether the policy is valid, and all that was said about it.
pub fn check(policy: impl AsRef<[u8]>, list: impl AsRef<[u8]>) -> (bool, String) {
    let outcome = run("check", policy, list);
    (outcome.status == Some(0), outcome.out + &outcome.errors)
}

/// The files are `p.toml` and `list.txt`, and their directory is cut from the output.
pub fn run(command: &str, policy: impl AsRef<[u8]>, list: impl AsRef<[u8]>) -> Outcome {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("p.toml"), policy).unwrap();
    std::fs::write(dir.path().join("list.txt"), list).unwrap();
    let dir = format!("{}/", dir.path().display());
    let Outcome { status, out, errors } = limiter(&format!("{command} {dir}p.toml"));
    assert!(matches!(status, Some(0 | 1)), "{errors}");
    Outcome { status, out: out.replace(&dir, ""), errors: errors.replace(&dir, "") }
}

#[test]
fn an_error_names_its_file_line_and_key_and_a_remedy() {
    let rule = "[[rule]]\nname = 'a'\n";
    let limit = &format!("{rule}[[rule.limit]]\nrate = '5pps'\n");
    let many: String = (0..65).map(|n| format!("[[rule]]\nname = '{n}'\n")).collect();
    for (policy, start) in [
        ("\nalow = []".into(), "p.toml:2: alow: unknown key `alow`"),
        (format!("{limit}Capacity = 5"), "p.toml:5: rule.limit.Capacity: unknown key"),
        (format!("{rule}[[rule.limit]]\nrate = 5pps"), "p.toml:4: "),
        (format!("{rule}[[rule.limit]]\nrate = '10mbps'"), "p.toml:4: rule.limit.rate: the rate"),
        (format!("{rule}[[rule.limit]]\ncapacity = 5"), "p.toml:3: rule.limit: missing key `rate`"),
        (format!("{limit}capacity = 2\ncost = 3"), "p.toml:6: rule.limit.cost: a packet costs 3"),
        (format!("{limit}per = 'host'"), "p.toml:5: rule.limit.per: "),
        (format!("{rule}port = [\n53,\n70000,\n]"), "p.toml:5: rule.port: \"70000\""),
        (format!("{rule}protocol = 'dns'"), "p.toml:3: rule.protocol: "),
        (format!("{rule}length = '28-0'"), "p.toml:3: rule.length: \"28-0\" is not a length"),
        (format!("{rule}ttl = 256"), "p.toml:3: rule.ttl: \"256\" is not a TTL"),
        (format!("{rule}dscp = 'af14'"), "p.toml:3: rule.dscp: \"af14\" is not a DSCP"),
        (format!("{rule}tcp_flags = 'syn,nak'"), "p.toml:3: rule.tcp_flags: \"nak\" is not a TCP"),
        (format!("{rule}tcp_flags = 'syn,!syn'"), "p.toml:3: rule.tcp_flags: \"syn,!syn\" asks"),
        (format!("{rule}icmp_type = 'ping'"), "p.toml:3: rule.icmp_type: \"ping\" is not a type"),
        (format!("{rule}payload = 'ff'"), "p.toml:3: rule.payload: invalid type: string"),
        (format!("{rule}payload = {{ hex = 'fff' }}"), "p.toml:3: rule.payload: \"fff\" is not"),
        (format!("{rule}payload = {{ offset = 1 }}"), "p.toml:3: rule.payload: a pattern is"),
        (
            format!("{rule}payload = {{ text = '{}' }}", "a".repeat(17)),
            "p.toml:3: rule.payload: a pattern has",
        ),
        (
            format!("{rule}payload = {{ hex = 'ff', mask = 'ffff' }}"),
            "p.toml:3: rule.payload: the mask",
        ),
        (
            format!("{rule}payload = [{}]", "{ hex = 'ff' },".repeat(65)),
            "p.toml:3: rule.payload: a policy has at most 64",
        ),
        (format!("{rule}action = 'delay'"), "p.toml:3: rule.action: this action is for"),
        (format!("{rule}[[limit]]\nrate = 5"), "p.toml:4: limit.rate: a [[limit]] holds over all"),
        ("[[limit]]\nrate = 5\ncost = 0".into(), "p.toml:3: limit.cost: a cost of 0"),
        ("[[limit]]\nrate = 5\n".repeat(4), "p.toml:8: limit.rate: a policy has at most 3"),
        (format!("{limit}per = 'flow'\nshare = 'fair'"), "p.toml:6: rule.limit.share: each flow"),
        ("tunnels = ['gre0']".into(), "p.toml:1: tunnels: \"gre0\" is not an address"),
        (format!("{rule}from = []"), "p.toml:3: rule.from: an empty list"),
        (
            format!("{rule}ban = {{ after = 5, within = '1s', for = '1m' }}"),
            "p.toml:3: rule.ban: a source is banned",
        ),
        (
            format!("{rule}ban = {{ after = 5, within = 10, for = '1m' }}"),
            "p.toml:3: rule.ban.within: ",
        ),
        (format!("{rule}{rule}"), "p.toml:4: rule.name: two rules"),
        ("[[rule]]\nname = \"\\u001b[2J\"".into(), "p.toml:2: rule.name: "),
        (
            format!("{rule}{}", "[[rule.limit]]\nrate = 1\n".repeat(5)),
            "p.toml:12: rule.limit.rate: a rule has at most 4",
        ),
        (many, "p.toml:130: rule.name: a policy has at most 64"),
        ("deny = ['10.0.0.0/8',\n'10.0.0.256']".into(), "p.toml:2: deny: \"10.0.0.256\""),
        ("\ndeny_files = ['absent.txt']".into(), "p.toml:2: deny_files: cannot read absent.txt"),
        ("deny_files = ['list.txt']".into(), "list.txt:2: this is not an address"),
        ("ipv4_prefix = 33".into(), "p.toml:1: ipv4_prefix: "),
        ("version = 2\nnovelty = true".into(), "p.toml:1: version: "),
        (String::new(), "p.toml: the policy has no rule"),
    ] {
        let (is_valid, said) = check(&policy, "10.0.0.1\n\x1b[2J\n");
        assert!(!is_valid && said.starts_with(&format!("error: {start}")), "{start}\n{said}");
        assert!(said.matches("help: ").count() == 1 && !said.contains('\x1b'), "{said}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_policy() {
    let policy = "deny_files = ['list.txt']\n[[rule]]\nname = 'a'\nprotocol = 'udp'\n";
    let list = "# café\n10.0.0.0/8\n10.1.2.3/16\n2001:db8::/32\n";
    let clean = check(policy, list);
    assert!(clean.0 && clean.1.contains("3 prefixes"), "{clean:?}");
    let from_windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16 = |text: &str| {
        from_windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    assert_eq!(check(from_windows(policy), from_windows(list)), clean);
    assert_eq!(check(utf16(policy), utf16(list)), clean);
    assert_eq!(
        check(policy.replace("udp", "UDP"), format!("Network\n{}", list.to_uppercase())),
        clean
    );
    assert_eq!(check(policy, list.replace('\n', "\r")), clean);
    assert_eq!(check(policy, list.chars().map(|latin1| latin1 as u8).collect::<Vec<_>>()), clean);
}

#[test]
fn a_rule_that_can_never_match_gets_a_warning() {
    for (earlier, rule, why) in [
        ("{ name = 'a' }", "port = 53", Some("\"a\"")),
        (
            "{ name = 'a', port = '1-10' }, { name = 'b', port = '11-20' }",
            "port = '5-15'",
            Some("\"a\" or \"b\""),
        ),
        (
            "{ name = 'a', protocol = 'tcp', from = '10.0.0.0/8' }",
            "syn = true, from = '10.1.0.0/16'",
            Some("\"a\""),
        ),
        ("{ name = 'a', port = 1 }", "protocol = 'icmp', port = 53", Some("contradict")),
        ("{ name = 'a', port = 1 }", "from = '10.0.0.1', to = '2001:db8::1'", Some("contradict")),
        ("{ name = 'a', port = 1 }", "from = '203.0.113.7'", Some("lists cover")),
        ("{ name = 'a', port = '1-10' }, { name = 'b', port = '12-20' }", "port = '5-15'", None),
        ("{ name = 'a', length = '0-100' }", "length = 60, ttl = 1", Some("\"a\"")),
        ("{ name = 'a', tcp_flags = 'syn' }", "syn = true", Some("\"a\"")),
        ("{ name = 'a', payload = { hex = 'ff' } }", "payload = { hex = 'ff54' }", Some("\"a\"")),
        ("{ name = 'a', payload = { hex = 'ff54' } }", "payload = { hex = 'ff' }", None),
        (
            "{ name = 'a', established = true }, { name = 'b', established = false }",
            "protocol = 'tcp'",
            Some("\"a\" or \"b\""),
        ),
        ("{ name = 'a', fragment = true }", "fragment = false", None),
        ("{ name = 'a', port = 1 }", "length = '0-19'", Some("contradict")),
        ("{ name = 'a', port = 1 }", "length = 30, payload = { text = 'abc' }", Some("contradict")),
        ("{ name = 'a', port = 1 }", "syn = true, established = true", Some("contradict")),
        ("{ name = 'a', port = 1 }", "syn = true, tcp_flags = 'ack'", Some("contradict")),
        ("{ name = 'a', port = 1 }", "protocol = 'udp', icmp_type = 8", Some("contradict")),
        (
            "{ name = 'a', port = 1 }",
            "protocol = 1, icmp_type = 'packet-too-big'",
            Some("contradict"),
        ),
        ("{ name = 'a', syn = true }", "protocol = 'tcp'", None),
        ("{ name = 'a', from = '0.0.0.0/0' }", "port = 53", None),
    ] {
        let (is_valid, said) = check(
            format!("deny = '203.0.113.0/24'\nrule = [{earlier},\n{{ name = 'z', {rule} }}]"),
            "",
        );
        let warning = said
            .lines()
            .find(|line| line.starts_with("warning: p.toml:3: the rule \"z\" can never match"));
        assert!(is_valid && warning.is_some() == why.is_some(), "{rule}\n{said}");
        assert!(warning.zip(why).is_none_or(|(warning, why)| warning.contains(why)), "{said}");
    }
}

#[test]
fn the_examples_are_valid_and_draw_no_warning() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
        let path = example.unwrap().path();
        if path.extension() == Some("toml".as_ref()) {
            let outcome = crate::limiter(&format!("check {}", path.display()));
            assert_eq!((outcome.status, &*outcome.errors), (Some(0), ""));
        }
    }
}

#[test]
fn a_script_gets_the_rules_the_derived_values_and_the_warnings() {
    let policy = r#"deny_files = ['list.txt']
[[rule]]
name = '007'
protocol = 'udp'
ban = { after = 5, within = '10s', for = '1m' }
limit = [{ rate = '8mbit', meter = 'trtcm', peak_rate = '16mbit' }]
[[rule]]
name = 'd"n\s'
protocol = 17
port = [53, '60-70']
limit = [{ rate = '100M' }]"#;
    let outcome = run("check --json", policy, "10.0.0.1\n");
    let [checked] = &outcome.json_lines()[..] else { panic!("{}", outcome.out) };
    assert_eq!((&checked["valid"], &*outcome.errors), (&json!(true), ""));
    assert_eq!(checked["deny_files"], json!([{ "path": "list.txt", "prefixes": 1 }]));
    let [first, second] = [0, 1].map(|index| &checked["rules"][index]);
    assert_eq!([&first["name"], &second["name"]], ["007", r#"d"n\s"#]);
    assert_eq!(second["match"], json!({ "protocol": ["udp"], "port": ["53", "60-70"] }));
    assert_eq!(first["limits"][0]["capacity"], 250_000);

    let [unreachable, lint] = &checked["warnings"].as_array().unwrap()[..] else {
        panic!("{checked}")
    };
    assert!(unreachable["cause"].as_str().unwrap().starts_with("p.toml:8: the rule"), "{checked}");
    assert!(lint["cause"].as_str().unwrap().starts_with("p.toml:11: "), "{checked}");
    assert!(lint["remedy"].as_str().unwrap().contains("100mbit"), "{checked}");
}

#[test]
fn a_script_gets_the_file_line_cause_and_remedy_of_an_error() {
    for (policy, cause) in [
        ("[[rule]]\nname = 'a'\nport = 70000", "p.toml:3: rule.port: \"70000\" is not a port"),
        ("\n[[rule", "p.toml:2: unclosed"),
        ("deny_files = ['list.txt']", "list.txt:2: this is not an address"),
        ("", "p.toml: the policy has no rule"),
    ] {
        let outcome = run("check --json", policy, "10.0.0.1\nnonsense\n");
        outcome.assert_refused(1, cause);
        let checked: Value = serde_json::from_str(&outcome.out).unwrap();
        let [told, remedy] = ["cause", "remedy"].map(|key| checked["error"][key].as_str().unwrap());
        assert_eq!(checked["valid"], false);
        assert!(told.starts_with(cause) && !told.contains('\n'), "{told}");
        assert!(outcome.errors.contains(&format!("help: {remedy}")), "{remedy}");
    }
}
