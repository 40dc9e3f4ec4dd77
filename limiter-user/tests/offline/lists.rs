//! Lists in the layouts in which they are published.

use std::io::{Read, Write};

use flate2::{Compression, write::GzEncoder};
use limiter_user::{
    lists::read_prefixes,
    policy::{PolicyFile, Prefix, stored},
};
use maxminddb_writer::paths::IpAddrWithMask;
use serde_json::json;

use crate::check::{check, run};

/// What most lists below hold, where `A` and `B` stand for the two. `C` is one to leave out.
const BOTH: &str = "198.51.100.0/25 203.0.113.0/24";
const XA: &str = "country = 'xa'";

fn filled(list: &str) -> String {
    list.replace("$A", "198.51.100.0/25")
        .replace("$B", "203.0.113.0/24")
        .replace("$C", "192.0.2.0/24")
}

fn policy(filter: &str) -> String {
    format!("deny_files = [{{ file = 'list.txt', where = {{ {filter} }} }}]")
}

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/offline/lists/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn joined(prefixes: impl IntoIterator<Item = Prefix>) -> String {
    prefixes.into_iter().map(|prefix| prefix.to_string()).collect::<Vec<_>>().join(" ")
}

fn loaded(filter: &str, list: impl AsRef<[u8]>) -> (PolicyFile, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("list.txt"), list).unwrap();
    (PolicyFile::parse(&dir.path().join("p.toml"), policy(filter)).unwrap(), dir)
}

/// `check` only counts the prefixes, so the library says which they are.
#[track_caller]
fn assert_gives(filter: &str, list: impl AsRef<[u8]>, expected: &str) {
    let expected = filled(expected);
    let shown = String::from_utf8_lossy(list.as_ref());
    let (is_valid, said) = check(policy(filter), &list);
    assert!(is_valid, "{shown}\n{said}");
    assert_eq!(
        joined(loaded(filter, &list).0.policy.deny_files[0].prefixes()),
        expected,
        "{shown}"
    );
    assert!(said.contains(&format!("{} prefix", expected.split(' ').count())), "{said}");
}

#[track_caller]
fn assert_refused(filter: &str, list: impl AsRef<[u8]>, phrase: &str) {
    let (is_valid, said) = check(policy(filter), &list);
    let shown = String::from_utf8_lossy(list.as_ref());
    assert!(!is_valid && said.contains(phrase), "no {phrase:?} for {shown}\n{said}");
    assert!(said.contains("list.txt") && said.matches("help: ").count() == 1, "{said}");
    assert!(!said.contains('\x1b'), "{said}");
}

#[test]
fn every_sample_gives_its_two_networks_however_it_is_saved() {
    assert_gives("", sample("drop.txt.gz"), BOTH);
    assert_gives("", sample("sample.netset"), "$A $B 203.0.113.7");
    let whole =
        "cloud.json columns.txt drop.jsonl drop.txt labelled.p2p ranges.txt saved.ipset set.nft";
    let picked = [("delegated.txt", XA), ("spreadsheet.csv", XA)];
    for (name, filter) in whole.split(' ').map(|name| (name, "")).chain(picked) {
        let text = String::from_utf8(sample(name)).unwrap();
        let windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for list in [sample(name), gzip(&utf16), utf16] {
            assert_gives(filter, list, BOTH);
        }
    }
}

#[test]
fn json_is_read_however_a_provider_nests_it() {
    let aws = r#"{"syncToken":"1","prefixes":[{"ip_prefix":"$A","region":"north","service":"S3"},
        {"ip_prefix":"$C","region":"north","service":"EC2"}],
        "ipv6_prefixes":[{"ipv6_prefix":"2001:db8::/32","region":"north","service":"S3"}]}"#;
    let azure = r#"{"cloud":"Public","values":[
        {"name":"a","properties":{"addressPrefixes":["$A","$B"],"region":"north","features":["API"]}},
        {"name":"b","properties":{"addressPrefixes":["$C"],"region":"south","features":null}},
        {"name":"c","properties":{"addressPrefixes":[],"region":""}}]}"#;
    let oracle = r#"{"regions":[{"cidrs":[{"cidr":"$A","tags":["OCI","OSN"]},{"cidr":"$C","tags":["OCI"]}],
        "region":"north"},{"region":"south","cidrs":[{"cidr":"$B","tags":["OSN"]}]}]}"#;
    let github = r#"{"on":true,"ssh_keys":["ssh-ed25519 AAAA"],"hooks":["$A"],"web":["$B"],
        "domains":{"website":["*.example.com"]}}"#;
    for (filter, list, expected) in [
        ("", aws, "$A $C 2001:db8::/32"),
        ("region = 'NORTH', Service = 's3'", aws, "$A 2001:db8::/32"),
        ("service = ['ec2', 'lambda']", aws, "$C"),
        ("region = 'north'", azure, BOTH),
        ("name = 'b'", azure, "$C"),
        ("tags = 'osn'", oracle, BOTH),
        ("region = 'north'", oracle, "$A $C"),
        ("", github, BOTH),
        ("key = 'hooks'", github, "$A"),
        ("", r#"{"prefixes":[{"ipv4Prefix":"$A"},{"ipv6Prefix":"::1"}]}"#, "$A ::1"),
        ("", r#"{"addresses":["$A"],"ipv6_addresses":["::1"]}"#, "$A ::1"),
        ("", r#"{"result":{"ipv4_cidrs":["$A","$B"],"etag":"x"},"errors":[]}"#, BOTH),
        ("", r#"["$A", "203.0.113.0\/24"]"#, BOTH),
        ("", r#"[{"block":"$A"},{"start":"203.0.113.0","end":"203.0.113.255"}]"#, BOTH),
        ("", r#"[{"network":"192.0.2.0","mask":"255.255.255.0","cidr":"$C"}]"#, "$C"),
        ("", r#"{"version":"1.2.3.4","by":{"host":"10.0.0.1"},"list":["$A"]}"#, "$A"),
        ("", r#"[{"ip":"192.0.2.7","reporter":"10.0.0.1","dns":["10.0.0.2"]}]"#, "192.0.2.7"),
        ("asn = 7", "# feed\n{\"cidr\":\"$A\",\"asn\":7}\n{\"cidr\":\"$C\",\"asn\":8}", "$A"),
    ] {
        assert_gives(filter, filled(list), expected);
    }
}

#[test]
fn only_the_address_sets_of_a_firewall_are_read() {
    let nft = r#"flush ruleset
define ADMINS = { 10.0.0.1 }
table inet filter {
    set ports { type inet_service; elements = { 22, 80-90 } }
    set bad { # not { this
        type ipv4_addr
        elements = { $A timeout 1h expires 59m comment "was 10.0.0.2, }",
                     203.0.113.0-203.0.113.255 counter packets 0 bytes 0 }
    }
    set bad6 { typeof ip6 saddr; elements = { ::1 } }
    chain input {
        ip saddr { 10.0.0.3, 10.0.0.4 } meta mark set 1 accept
    }
}"#;
    let nft_json = r#"{"nftables":[{"metainfo":{"version":"1.0.9"}},
        {"set":{"name":"ports","type":"inet_service","elem":[22]}},
        {"set":{"family":"inet","name":"bad","table":"filter","type":"ipv4_addr","elem":[
            {"elem":{"val":{"prefix":{"addr":"198.51.100.0","len":25}},"timeout":60}},
            {"range":["203.0.113.0","203.0.113.255"]}]}},
        {"set":{"name":"bad6","type":"ipv6_addr","elem":["::1"]}},
        {"rule":{"expr":[{"match":{"right":"10.0.0.3"}}]}}]}"#;
    let ipset = "create bad hash:net\nadd bad $A timeout 5 comment \"a nomatch b\"\nadd bad $B\n\
        create ports bitmap:port range 0-99\nadd ports 22\ncreate bad6 hash:ip family inet6\nadd bad6 ::1";
    for list in [nft, nft_json, ipset].map(filled) {
        assert_gives("", &list, "$A $B ::1");
        assert_gives("set = 'bad'", &list, BOTH);
    }
    assert_gives("", filled("define bad = {\n$A,\n$B,\n}"), BOTH);
    assert_gives("", filled("add element inet filter bad { $A, $B }"), BOTH);
    assert_gives("", "create s hash:ip netmask 24\nadd s 192.0.2.0", "192.0.2.0/24");
}

#[test]
fn nomatch_cuts_a_hole_in_its_own_set() {
    let list =
        "add s 192.0.2.64/26 nomatch\nadd s $C\nadd s 192.0.2.70\nadd t $B nomatch\nadd s $B";
    assert_gives("", filled(list), "192.0.2.0/26 192.0.2.128/25 192.0.2.70 $B");
}

#[test]
fn tor_s_exit_addresses_are_read() {
    let node = "ExitNode 0011\nPublished 2026-01-05 01:00:00\nLastStatus 2026-01-05 02:00:00\n";
    let exit = "ExitAddress 192.0.2.7 2026-01-05 02:03:04\n";
    assert_gives("", format!("{node}{exit}{}", exit.replace(".7", ".8")), "192.0.2.7 192.0.2.8");
    assert_refused("", format!("{node}{exit}{node}"), "cut short");
    assert_refused("", format!("{node}ExitAddress 192.0.2.1"), "list.txt:4: ");
}

#[test]
fn a_delegation_covers_exactly_its_count() {
    let list = "# note\n2.3|rir|1|3|0|0|+0000\nrir|*|ipv4|*|2|summary\n\
        rir|XA|ipv4|192.0.2.0|96|20100101|assigned|id\nrir||ipv4|203.0.113.0|256||available|\n\
        rir|XA|ipv6|2001:db8::|32|20100101|allocated|id\n";
    assert_gives(XA, list, "192.0.2.0/26 192.0.2.64/27 2001:db8::/32");
    assert_gives("status = ['available', 'reserved']", list, "$B");
    assert_refused("", list, "where = { country");
    assert_refused(XA, list.rsplit_once("rir|XA").unwrap().0, "list.txt:2: the file is cut short");
    assert_refused(XA, list.replace("192.0.2.0", "255.255.255.250"), "list.txt:4: ");
    assert_refused(XA, list.replace("|96|", "|0|"), "list.txt:4: ");
}

#[test]
fn a_geolocation_file_needs_a_where() {
    let ranges = "198.51.100.0,198.51.100.127,XA\n192.0.2.0,192.0.2.255,XB\n";
    for (filter, list) in [
        (XA, ranges),
        (XA, &format!("ip_start,ip_end,country\n{ranges}")),
        (XA, &format!("start_ip,end_ip,country\n{ranges}")),
        (XA, "198.51.100.0,198.51.100.127,EU,XA,a,b,1,2\n192.0.2.0,192.0.2.9,XA,XB,a,b,1,2"),
        (XA, "3325256704,3325256831,XA,Here\n3221225984,3221226239,XB,There"),
        (XA, "0,281470681743359,-,-\n281474007000064,281474007000191,XA,Here"),
        ("country_code = 'XA'", "network,country,country_code,continent\n$A,Here,XA,\n$C,,XB,"),
        ("geoname_id = 7", "network,geoname_id,is_anonymous_proxy\n$A,7,0\n$C,8,0"),
    ] {
        assert_gives(filter, filled(list), "$A");
        assert_refused("", filled(list), "geolocation");
    }
}

#[test]
fn a_blocklist_a_geofeed_or_one_country_s_rows_need_none() {
    assert_gives(XA, filled("# geofeed\n$A,XA,XA-N,Town,\n$C,XB,,,\n"), "$A");
    for list in [
        "network,country\n$A,XA\n$B,XB",
        "$A,XA\n$B,XB",
        "$A,XA,scanner,,\n$B,XB,spam,,",
        "# geofeed\n$A,XA,XA-N,Town,\n$B,XB,,,\n",
        "198.51.100.0,198.51.100.127,XA\n203.0.113.0,203.0.113.255,XA",
        "add date,network,country,continent,reason\n1,$A,XA,EU,spam\n2,$B,XB,AS,spam",
        "Start\tEnd\tAttacks\tCountry\n198.51.100.0\t198.51.100.127\t9\tXA\n203.0.113.0\t203.0.113.255\t8\tXB",
    ] {
        assert_gives("", filled(list), BOTH);
    }
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    for list in [
        "Addresses\n\nNote\tNetwork\tCountry\n\"a\tb\"\t$A\tXA\n\t$C\tXB\n\t$B\t xa \n\t\t\n",
        "sep=|\nNetwork|Country\n$A|XA # a comment\n$B|XA",
        "Note,Network,Country\n\"a, \"\"b\"\"\nc,$C,XA\",$A,XA\n# \"odd\n5\" disk,$B,XA",
    ] {
        assert_gives(XA, filled(list), BOTH);
    }
    assert_gives("", sample("spreadsheet.csv"), "$A $C $B");
}

#[test]
fn only_the_columns_of_addresses_are_read() {
    assert_gives("", "note,ip\n\"scanner, 198.51.100.1\",192.0.2.7", "192.0.2.7");
    assert_gives("", filled("IPv4,note,IPv6\n$A,,::1\n,a,::2\n$B"), "$A ::1 ::2 $B");
    for list in [
        "ip,note\n$A,a\n; was 192.0.2.9,\"old\n$B,disk 5\"",
        "ipv6,ipv4,dst_ip\n-,$A,192.0.2.9\nn/a,$B,192.0.2.9",
        "ip,reporter_ipv6_address\n$A,::1\n$B,::1",
        "IP;Count\n$A;3\n;Updated daily\n$B;1",
        "$A,\"5 inch disk\n$B",
        &format!("ip\n$A\n{}$B", "# 192.0.2.99 is gone\n".repeat(60_000)),
    ] {
        assert_gives("", filled(list), BOTH);
    }
    assert_refused("", "address,netmask\n192.0.2.0,255.255.255.0", "may make a network");
    let (_, said) = check(policy(""), filled("ip,network\n192.0.2.7,$C"));
    assert!(
        said.contains("1 prefix ") && said.contains("\"network\" is taken for a note"),
        "{said}"
    );
}

#[test]
fn feeds_that_were_joined_give_all_of_their_entries() {
    let json = r#"{"ip":"192.0.2.7","bgp_prefixes":["$C"]}"#;
    let list = format!("[::1]:443\n{json}\n\u{feff}$A ; note:10.0.0.1-10.0.0.2\n224.0.0.0/3");
    assert_gives("", filled(&list), "::1 192.0.2.7 $A 224.0.0.0/3");
}

#[test]
fn a_maxmind_database_gives_the_networks_that_are_picked() {
    let mut database = maxminddb_writer::Database::default();
    database.metadata.binary_format_major_version = 2;
    for (network, code, city) in [
        ("198.51.100.0/26", "XA", "North"),
        ("198.51.100.64/26", "XA", "South"),
        ("192.0.2.0/24", "XB", "East"),
        ("203.0.113.0/24", "XA", "West"),
    ] {
        let record =
            json!({ "country": { "iso_code": code }, "city": { "names": { "en": city } } });
        let record = database.insert_value(record).unwrap();
        database.insert_node(network.parse::<IpAddrWithMask>().unwrap(), record);
    }
    let bytes = database.write_to(Vec::new()).unwrap();
    assert_gives(XA, gzip(&bytes), BOTH);
    assert_gives("city = 'east'", &bytes, "$C");
    assert_refused("", &bytes, "where = { country");
    assert_refused("country = 'XC'", &bytes, "\"XA\", \"XB\"");
    assert_refused(XA, &bytes[..bytes.len() / 2], "nor a whole MaxMind database");
    assert_refused(XA, &bytes[200..], "damaged");
}

#[test]
fn a_where_that_picks_nothing_says_what_there_is() {
    for (filter, name, phrase) in [
        ("land = 'XA'", "spreadsheet.csv", "Country, Network, Note"),
        ("country = 'XC'", "delegated.txt", "\"XA\", \"XB\""),
        ("region = 'north', ip_prefix = '203.0.113.0/24'", "cloud.json", "together"),
        (XA, "drop.txt", "has no fields"),
        (XA, "labelled.p2p", "has no fields"),
    ] {
        assert_refused(filter, sample(name), phrase);
    }
    assert_refused(XA, filled("ip,country\n$A,\x1b[2J"), "[2J");
    assert_refused(XA, filled("ip,\x1b[2J\n$A,XA"), "[2J");
}

#[test]
fn nothing_ambiguous_is_skipped_or_guessed() {
    for (filter, list, phrase) in [
        ("", "<!DOCTYPE html>\n<p>$A</p>", "list.txt:1: this is a web page"),
        (XA, "<html>\nip,country\n$A,XA", "web page"),
        ("", &",".repeat(2 << 20), "longer than 1 MiB"),
        ("", &format!("ip,note\n$A,\n{}", ",".repeat(2 << 20)), "list.txt:3: this line is longer"),
        ("", "$A\n45.9.148.0/2", "list.txt:2: this seems to be cut short"),
        ("", "ip,note\n2001:db8::/4", "cut short"),
        ("", "$A,\"seen with\n192.0.2.7\nand others\"", "list.txt:1: a quote"),
        ("", "a,b,ip\nx, \"y, 192.0.2.1\",192.0.2.7", "does not have 3 columns"),
        ("", "\0\0\x01\x1b", "neither text nor"),
        ("", "PK\x03\x04", "archive"),
        ("", "[\n\"$A\",\n", "cut short"),
        ("", "[\n\"$A\",\n\"example.com\"]", "list.txt:3: this is not an address"),
        ("", "[\"$A\", 7]", "not an address"),
        ("", r#"{"a":["$A"],"b":["192.0.2.300/24"]}"#, "not an address"),
        ("", r#"[{"cidr":"$A"},{"cidr":null}]"#, "not an address"),
        ("", r#"[{"src_ip":"192.0.2.1","dst_ip":"192.0.2.2"}]"#, "more than one"),
        ("", r#"[{"ip":"192.0.2.0","prefix":24}]"#, "length"),
        ("", r#"{"message":"rate limit exceeded"}"#, "no address"),
        ("", &"[".repeat(99_999), "cut short"),
        ("", &format!("{}{}", "[".repeat(9_999), "]".repeat(9_999)), "nested"),
        ("", "table ip t {\nset s {\nelements = { $A,\n", "cut short"),
        ("", "table ip t {\nset s {\nelements = { $A }\n}\n", "cut short"),
        ("", "table ip t {\nset s {\nelements = { $A . 22 }\n}\n}", "list.txt:3: "),
        ("", "add element ip t s { $A }\ndelete element ip t s { $A }", "list.txt:2: "),
        ("", "create s hash:net,port\nadd s $A,tcp:22", "list.txt:2: "),
        ("", "add s $A\ndel s $A", "list.txt:2: "),
        ("", "a:192.0.2.0-192.0.2.9\nb:192.0.2.0", "list.txt:2: "),
        (XA, "ip,country\n$A,XA\n\n# c\nnonsense,XB", "list.txt:5: this is not an address"),
        (XA, "ip,country,note\n$A,XA,\"open\n$B,XA,", "list.txt:2: a quote"),
        (XA, "ip,country,note\n$A,XA,\"open\n$B,XA,\"again", "list.txt:2: a quote"),
        (XA, "ip,country\n$A,XA\n$B", "list.txt:3: "),
        (XA, "ip,note,country\n$A,,XA\n$B,a,b,XA", "list.txt:3: "),
        ("", "$A\nip,note\n$B,a", "list.txt:2: "),
    ] {
        assert_refused(filter, filled(list), phrase);
    }
    let packed = sample("drop.txt.gz");
    assert_refused("", &packed[..packed.len() - 3], "download it again");
}

#[test]
fn the_limit_on_size_counts_what_a_file_unpacks_to() {
    let bomb = gzip(&[b'\n'; 1 << 20]).repeat(2_000);
    assert!(check(policy(""), bomb).1.contains("list.txt unpacks to more than 256 MiB"));
    let endless = read_prefixes("the input", std::io::repeat(b'\n').take(u64::MAX));
    assert_eq!(endless.unwrap_err().cause, "the input is larger than 256 MiB");
}

#[test]
fn a_stream_may_be_in_any_layout_or_empty() {
    assert_eq!(joined(read_prefixes("-", &gzip(&sample("set.nft"))[..]).unwrap()), BOTH);
    assert_eq!(read_prefixes("-", &b""[..]).unwrap(), []);
    assert_eq!(read_prefixes("-", &b"[]"[..]).unwrap(), []);
    assert!(read_prefixes("-", &b"\nx"[..]).unwrap_err().cause.starts_with("-:2: "));
}

#[test]
fn a_list_that_fails_to_read_again_changes_nothing() {
    let (mut file, _dir) = loaded(XA, sample("delegated.txt"));
    let list = &mut file.policy.deny_files[0];
    let mut room = 1;
    assert!(list.read(&mut room, false).unwrap_err().cause.contains("more than 4000000"));
    assert_eq!((joined(list.prefixes()), room), (BOTH.into(), 1));

    std::fs::write(&list.path, "ip,country\n::1,XA\n::2,XB").unwrap();
    list.read(&mut room, false).unwrap();
    assert_eq!((joined(list.prefixes()), room), ("::1".into(), 0));
}

#[test]
fn a_where_is_stored_as_it_was_written() {
    let json = r#""deny_files":["a",{"file":"b","where":{"id":"007","region":["x","y"]}}]}"#;
    let read = stored::deserialize(&mut serde_json::Deserializer::from_str(&format!("{{{json}")));
    assert!(stored::to_json(&read.unwrap()).unwrap().ends_with(json));
}

#[test]
fn check_shows_a_list_s_where() {
    let list = "{ file = 'list.txt', where = { country = ['XA', 'XC'], type = 'ipv4' } }";
    let policy = format!(
        "deny_files = [{list}]\nrule = [{{ name = 'a', to_files = {list}, action = 'drop' }}]"
    );
    let said = check(&policy, sample("delegated.txt")).1;
    let words = "list.txt where country is \"XA\" or \"XC\" and type is \"ipv4\"";
    assert_eq!(said.matches(words).count(), 2, "{said}");
    let checked = &run("check --json", &policy, sample("delegated.txt")).json_lines()[0];
    let filter = json!({ "country": ["XA", "XC"], "type": ["ipv4"] });
    assert_eq!(
        checked["deny_files"],
        json!([{ "path": "list.txt", "prefixes": 2, "where": filter }])
    );
}

#[test]
fn a_mistake_in_a_list_s_table_is_named() {
    for key in ["deny_files", "[[rule]]\nname = 'a'\nfrom_files"] {
        let (is_valid, said) = check(format!("{key} = [{{ file = 'list.txt', were = 1 }}]"), "::1");
        assert!(!is_valid && said.contains("unknown key `were`"), "{said}");
        assert!(!said.contains("OneOrMany"), "{said}");
    }
}
