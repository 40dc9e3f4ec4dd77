//! The customers file, and replay under plans.

use limiter_user::policy::PolicyFile;

use crate::{
    captures::{at, pcap, udp},
    limiter_reading,
};

const RULE: &str =
    "rule = [{ name = 'a', direction = 'both', limit = [{ per = 'customer', rate = '1mbit' }] }]";
const HEADING: &str = "name,addresses,down,up\n";

/// Each customer on one line, or else the error.
fn read_under(csv: &[u8], rule: &str) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), csv).unwrap();
    let toml = format!("customers = {:?}\n{rule}", file.path());
    let policy =
        PolicyFile::parse("p.toml".as_ref(), toml).map_err(|problem| problem.to_string())?.policy;
    let each = policy.each_customer().map(|customer| {
        let prefixes: Vec<_> = customer.prefixes().map(|prefix| prefix.to_string()).collect();
        let [down, up] = [customer.down, customer.up].map(|rate| rate.per_second() * 8e-6);
        format!("{}: {} {down}/{up}", customer.name, prefixes.join(" "))
    });
    Ok(each.collect())
}

fn read(csv: &str) -> Result<Vec<String>, String> {
    read_under(csv.as_bytes(), RULE)
}

#[test]
fn the_file_is_read_as_spreadsheets_save_it() {
    let clean = "Zoë,10.0.0.1 2001:db8::/56,50mbit,2.5mbit\nBob,10.0.1.0/24,1gbit,100mbit\n";
    let wanted = ["Zoë: 10.0.0.1 2001:db8::/56 50/2.5", "Bob: 10.0.1.0/24 1000/100"];
    for csv in [
        format!("{HEADING}{clean}"),
        clean.into(),
        format!("\u{feff}{HEADING}\n{clean},,,\n").replace('\n', "\r\n"),
        format!("sep=;\n{HEADING}{clean}").replace(',', ";"),
        format!("Customers in May\n# a note\nNAME, Addresses ,Down,Up\n{clean}").replace(',', "\t"),
        "Up (Mbit/s);Download [Mbps];Address;IPv4;IPv6;Customer\n2.5;50;1 High St;10.0.0.1;2001:DB8::/56;Zoë\n\
         100;1gbit;;10.0.1.0 - 10.0.1.255;;Bob"
            .into(),
        "name,ip,Subnet mask,down (Mbit/sec),up (max),download\n\
         Zoë,10.0.0.1 2001:db8::/56,255.0.0.0,50,2.5mbit,9GB\nBob,10.0.1.0/24,,1000,100mbit,9GB"
            .into(),
        "Name,IPv4 Address,IPv6 Prefix,Network,Download (GB),Down Mbps,Up\n\
         Zoë,10.0.0.1,2001:db8::/56,Fibre,500,50,2.5mbit\nBob,10.0.1.0/24,,DSL,500,1000,100mbit"
            .into(),
        format!("{HEADING}Zoë,\"2001:db8::/56,\n10.0.0.1\",50 Mbit/s,2500kbit\nBob,10.0.1.7 10.0.1.0/24,1gbit,100mbit"),
    ] {
        assert_eq!(read(&csv), Ok(wanted.map(String::from).into()), "{csv}");
    }
    let utf_16 = format!("\u{feff}{HEADING}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    assert_eq!(read_under(&utf_16, RULE).unwrap(), wanted);
}

#[test]
fn a_name_is_kept_as_it_was_written() {
    for (cell, name) in
        [(r#""Joe ""J""""#, r#"Joe "J""#), ("\"#1042\"", "#1042"), ("Flat #2", "Flat #2")]
    {
        let read = read(&format!("{HEADING}{cell},10.0.0.1,1mbit,1mbit")).unwrap();
        assert_eq!(read, [format!("{name}: 10.0.0.1 1/1")]);
    }
}

#[test]
fn an_ambiguous_row_is_refused_with_its_line_and_cause() {
    for (row, cause) in [
        ("Bob,10.0.0.1,1mbit,1mbit", r#""Ann" on line 2 and to "Bob" on line 3"#),
        ("Ann,10.0.0.2,1mbit,1mbit", "is on line 2 too"),
        ("Bob,,1mbit,1mbit", "has no address"),
        ("Bob,10.0.0,1mbit,1mbit", "is not an address"),
        ("Bob,10.0.0.2,10.0.0.3,1mbit,1mbit", "more than 4 columns"),
        ("Bob,10.0.0.2,100,20", "not in bits or bytes"),
        ("Bob,10.0.0.2,1mbit", "no rate for up"),
        ("Bob,10.0.0.2,\"2,5mbit\",1mbit", "thousands or decimals"),
        ("Bob,10.0.0.2,10mbps,1mbit", "means bytes to tc"),
        ("Bob,10.0.0.2,1kbit,1mbit", "too low for a plan"),
        ("Bob,45.9.148.0/2,1mbit,1mbit", "cut short"),
        ("Bob,10.0.0.2,0.Smbit,0", "0.Smbit"),
        (",10.0.0.2,1mbit,1mbit", "no usable name"),
        ("B\u{1b}[2J,10.0.0.2,1mbit,1mbit", "no usable name"),
        ("Zo\u{fffd},10.0.0.2,1mbit,1mbit", "not in UTF-8"),
        ("#1042,10.0.0.2,1mbit,1mbit", "could be a comment"),
    ] {
        let error = read(&format!("{HEADING}Ann,10.0.0.1,1mbit,1mbit\n{row}\n")).unwrap_err();
        assert!(
            error.contains(":3: ") && error.contains(cause) && !error.contains('\u{1b}'),
            "{error}"
        );
    }
    assert!(read("who,what\nAnn,10.0.0.1").unwrap_err().contains("no heading"));
    assert!(read(HEADING).unwrap_err().contains("empty"));
}

#[test]
fn no_address_row_or_digit_is_lost_in_silence() {
    for (csv, cause) in [
        ("name,address,IPv6,down,up\nA,10.0.0.1,2001:db8::/56,1mbit,1mbit", "column \"address\""),
        ("name,IP,down,up,Subnet\nA,10.0.0.1,1mbit,1mbit,10.0.0.0/24", "column \"Subnet\""),
        ("name,WAN IP,IPv6,down,up\nA,10.0.0.1,2001:db8::/56,1mbit,1mbit", "column \"WAN IP\""),
        ("name,StaticIP,ip,down,up\nA,10.0.0.1,10.0.0.2,1mbit,1mbit", "column \"StaticIP\""),
        ("#1,10.0.0.1,1mbit,1mbit\nB,10.0.0.2,1mbit,1mbit", "could be a comment"),
        ("name;ip;down;up\n#1;10.0.0.1,10.0.0.3;1mbit;1mbit", "could be a comment"),
        ("name,ip,down,up\n;A,10.0.0.1,1mbit,1mbit", "could be a comment"),
        ("id;name;ip;down;up\n; A;10.0.0.1;1mbit;1mbit", "could be a comment"),
        ("name;ip;down (kbit/s);up\nA;10.0.0.1;50.000;1mbit", "thousands or decimals"),
    ] {
        let error = read(csv).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_rate_of_zero_suspends_a_customer_both_ways() {
    for rates in ["0,0", "0,1mbit", "1mbit,0.0 Mbit/s"] {
        assert_eq!(read(&format!("{HEADING}Ann,10.0.0.1,{rates}")).unwrap(), ["Ann: 10.0.0.1 0/0"]);
    }
}

#[test]
fn circuits_of_one_name_are_told_apart_whatever_their_order() {
    let rows = ["1,Smith,10.0.0.1,1mbit,1mbit\n", "2,Smith,10.0.0.2,1mbit,1mbit\n"];
    let read = read(&format!("Circuit ID,Circuit Name,IPv4,down,up\n{}{}", rows[1], rows[0]));
    assert_eq!(read.unwrap(), ["Smith (2): 10.0.0.2 1/1", "Smith (1): 10.0.0.1 1/1"]);
}

#[test]
fn a_missing_column_is_named() {
    assert!(
        read("name,addresses,down\nAnn,10.0.0.1,1mbit").unwrap_err().contains("no column \"up\"")
    );
}

#[test]
fn a_limit_per_customer_is_one_token_bucket_in_bytes_on_one_node() {
    let csv = format!("{HEADING}Ann,10.0.0.1,1mbit,1mbit");
    for (rule, cause) in [
        (RULE.replace("1mbit", "100pps"), "plans are in bits or bytes"),
        (RULE.replace("per =", "meter = 'srtcm', per ="), "is a token bucket"),
        (RULE.replace("per =", "scope = 'cluster', per ="), "cannot be shared by a cluster"),
        (format!("limit = [{{ per = 'customer', rate = '1mbit' }}]\n{RULE}"), "twice"),
    ] {
        let error = read_under(csv.as_bytes(), &rule).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let without_file = PolicyFile::parse("p.toml".as_ref(), RULE.into()).err().unwrap();
    assert!(without_file.cause.contains("the policy has no customers"));
}

#[test]
fn replay_holds_uploads_to_the_plan_and_says_what_it_leaves_out() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    write("c.csv", &format!("{HEADING}Ann,0.0.0.0/0,1gbit,8kbit"));
    let rule = RULE.replace("rate =", "action = 'delay', capacity = '1500B', rate =");
    write("p.toml", &format!("customers = 'c.csv'\n{rule}"));
    let capture =
        pcap(&Vec::from_iter((0..20).map(|n| at(n, &udp(&format!("10.0.0.{n}"), 53, 472)))));
    let arguments = format!("replay - --json --config {}/p.toml", directory.path().display());
    let outcome = limiter_reading(&arguments, &capture);
    let replayed = &outcome.json_lines()[0];
    let ann = &replayed["customers"][0];
    assert_eq!((&ann["name"], &ann["passed"]), (&"Ann".into(), &replayed["passed"]));
    assert!((1400..=1600).contains(&ann["passed"]["bytes"].as_u64().unwrap()), "{ann}");
    assert!(outcome.errors.contains("egress") && outcome.errors.contains("do not slow down"));
}
