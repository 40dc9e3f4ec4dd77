//! The interface in these does not exist, so nothing can be attached.

use crate::limiter;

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
        ("--meter sliding-window --rate 5000/min", "token-bucket"),
        ("--meter sliding-window --rate 1mbit", "whole packets"),
        ("--meter sliding-window --rate 5/s --capacity 9", "has no capacity"),
        ("--meter sliding-window --rate 999/s --window-sources 9000000", "4 GiB"),
        ("--meter trtcm --rate 5", "--peak-rate"),
        ("--meter trtcm --rate 5 --peak-rate 4", "at or above"),
        ("--rate 5 --yellow drop", "has no yellow"),
        ("--rate 5 --action dscp:64", "up to 63"),
        ("--rate 5 --confirm-within 10ms", "1s or more"),
        ("--rate 5 --protocol udp --syn", "udp has no SYN"),
        ("--rate 5 --protocol tcp,udp --syn", "udp has no SYN"),
        ("--rate 5 --protocol icmp --port 53", "icmp has no ports"),
        ("--rate 5 --protocol dns", "one of tcp, udp"),
        ("--rate 5 --port 200-100", "rising range"),
        ("--rate 5 --port 53,any", "alone"),
        ("--total-rate off --port 53", "add --rate"),
        ("--total-rate off --action drop", "add --rate"),
        ("--config absent.toml --port 53", "put the other settings in the file"),
    ] {
        limiter(&format!("attach no-such-link {flags}")).assert_refused(2, remedy);
    }
}

#[test]
fn set_with_nothing_to_change_is_wrong_usage() {
    limiter("set no-such-link").assert_refused(2, "nothing to set");
    limiter("set no-such-link --rule dns").assert_refused(2, "nothing to set");
}

#[test]
fn control_characters_in_a_name_do_not_reach_the_terminal() {
    limiter("status \x1b[2J").assert_refused(1, r"\u{1b}[2J");
}

#[test]
fn help_lists_every_command_under_a_task() {
    let help = limiter("--help").out;
    for command in limiter_user::cli::definition().get_subcommands() {
        assert!(help.contains(&format!("\n  {} ", command.get_name())), "{}", command.get_name());
    }
    assert!(help.contains("\nUnder attack:\n  mitigate"), "{help}");
}

#[test]
fn the_short_help_of_attach_fits_one_screen_and_the_long_one_has_the_rest() {
    let short = limiter("attach -h").out;
    assert!(short.lines().count() < 24 && short.lines().all(|line| line.len() <= 80), "{short}");
    assert!(!short.contains("--peak-rate") && limiter("attach --help").out.contains("--peak-rate"));
}
