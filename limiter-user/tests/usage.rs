//! What the real binary does before it needs any privilege.

use std::process::Command;

/// The exit status and standard error. The interface does not exist, so nothing can be attached.
fn limiter(arguments: &str) -> (Option<i32>, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_limiter")).args(arguments.split(' ')).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_limit_that_makes_no_sense_is_wrong_usage_with_a_remedy() {
    for (flags, remedy) in [
        ("--rate 0", "from 1/day to 1Gpps"),
        ("--rate -5", "such as 1000pps"),
        ("--rate 10mbps", "10Mbit/s for bits or 10MB/s for bytes"),
        ("--rate 500gbit", "to 400Gbit/s"),
        ("--rate 5 --capacity 0", "whole number"),
        ("--rate 5 --capacity 64KiB", "both in packets"),
        ("--rate 5 --capacity 2G", "at most 1000000000"),
        ("--rate 5 --capacity 2 --cost 3", "raise the capacity"),
        ("--rate 5 --cost 0", "at least 1"),
        ("--rate 5 --cost -1", "at least 1"),
        ("--rate 1mbit --cost 2", "leave the cost out"),
        ("--rate 5 --allow 10.0.0.0/33", "192.0.2.0/24"),
        ("--rate 5 --ipv4-prefix 33", "0..=32"),
        ("--rate 5 --max-sources 20000000", "16777216"),
        ("--capacity 5", "--rate"),
    ] {
        let (status, message) = limiter(&format!("attach no-such-link {flags}"));
        assert!(status == Some(2) && message.contains(remedy), "{flags}: {status:?} {message}");
    }
}

#[test]
fn set_with_nothing_to_change_is_wrong_usage() {
    assert_eq!(limiter("set no-such-link").0, Some(2));
}

#[test]
fn control_characters_in_a_name_do_not_reach_the_terminal() {
    let (status, message) = limiter("status \x1b[2J");
    assert!(status == Some(1) && !message.contains('\x1b'), "{message:?}");
}
