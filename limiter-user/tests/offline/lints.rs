//! Settings that are legal, and almost surely not what was meant.

use crate::{check::check, limiter};

/// The interface does not exist, so the command fails once it has given its warnings.
fn warnings(flags: &str) -> String {
    let outcome = limiter(&format!("attach no-such-link {flags}"));
    outcome.assert_refused(1, "error: ");
    outcome.errors.split("error: ").next().unwrap().into()
}

#[test]
fn a_mistake_in_the_flags_gets_one_warning_that_offers_what_was_meant() {
    for (flags, phrase) in [
        ("--rate 100M", "100mbit"),
        ("--rate 100m/s", "100mbit"),
        ("--rate 0.5M", "0.5mbit"),
        ("--rate 64Ki", "64KiB/s"),
        ("--rate 100000000", "100mbit"),
        ("--total-rate 1G", "1gbit"),
        ("--rate 5pps --subnet-rate 20M", "20mbit"),
        ("--rate 100M --total-rate 1000pps", "100mbit"),
        ("--meter trtcm --rate 5pps --peak-rate 20M", "20mbit"),
        ("--rate 100mbit --burst 200", "300000B for 200 full packets"),
        ("--rate 100mbit --burst 200B", "200 bytes"),
        ("--rate 100mbit --burst 5000", "5000 bytes"),
        ("--rate 64kbit --burst 20", "20 bytes"),
        ("--meter srtcm --rate 10mbit --excess-capacity 50", "50 bytes"),
        ("--meter trtcm --rate 1mbit --peak-rate 9mbit --peak-capacity 50", "50 bytes"),
        ("--rate 1000pps --total-rate 100pps", "100pps in total is below 1000pps per source"),
        ("--rate 10mbit --subnet-rate 1mbit", "1mbit per subnet is below 10mbit per source"),
        ("--subnet-rate 1000pps --total-rate 100pps", "below 1000pps per subnet"),
        ("--rate 5pps --allow 192.0.2.1/0", "every IPv4 address"),
        ("--rate 5pps --protocol 53", "--port 53"),
        ("--rate 5pps --allow ::/0", "every IPv6 address"),
    ] {
        let said = warnings(flags);
        assert!(said.contains(phrase), "{flags}: {said}");
        let counts = ["warning: ", "help: "].map(|label| said.matches(label).count());
        assert_eq!(counts, [1, 1], "{flags}: {said}");
    }
}

#[test]
fn what_may_well_be_meant_gets_no_warning() {
    for flags in [
        "--rate 100Mpps",
        "--rate 10k",
        "--rate 500000",
        "--rate 5M/day",
        "--rate 100mbit",
        "--rate 1000pps --burst 1",
        "--rate 100mbit --burst 64k",
        "--rate 100mbit --burst 3000B",
        "--rate 100B/s --burst 200",
        "--rate 100mbit --burst 3000 --action delay",
        "--rate 100pps --total-rate 100pps",
        "--rate 100pps --cost 10 --total-rate 50pps",
        "--rate 10mbit --total-rate 100pps",
        "--rate 100pps --total-rate 100000/day",
        "--rate 5pps --allow 10.0.0.0/8",
    ] {
        assert_eq!(warnings(flags), "", "{flags}");
    }
}

#[test]
fn a_mistake_in_a_file_is_given_its_line() {
    let rule = "[[rule]]\nname = 'a'\n[[rule.limit]]\n";
    for (policy, start) in [
        (format!("{rule}rate = '100M'"), "p.toml:4: rule.limit.rate: "),
        (format!("{rule}rate = '100mbit'\ncapacity = 200"), "p.toml:5: rule.limit.capacity: "),
        (
            format!("{rule}rate = 9\n[[rule.limit]]\nper = 'all'\nrate = 5"),
            "p.toml:7: rule.limit.rate: ",
        ),
        (format!("\nallow = '0.0.0.0/0'\n{rule}rate = 9"), "p.toml:2: allow: "),
        (
            format!("allow_files = ['list.txt']\n{rule}rate = 9"),
            "p.toml:1: allow_files: the allow entry ::/0 (list.txt:2)",
        ),
    ] {
        let (is_valid, said) = check(&policy, "10.0.0.1\n::/0\n");
        assert!(is_valid && said.contains(&format!("warning: {start}")), "{start}\n{said}");
    }
}
