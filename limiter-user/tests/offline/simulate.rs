use serde_json::json;

use crate::limiter;

const WORKED_EXAMPLE: &str = "simulate --rate 2/s --capacity 5 --cost 2 --at 0,0,0,1";

#[test]
fn each_request_is_one_line_of_json() {
    let expected = [(0.0, true, 3.0), (0.0, true, 1.0), (0.0, false, 1.0), (1.0, true, 1.0)].map(
        |(time, accepted, tokens)| json!({ "time": time, "accepted": accepted, "tokens": tokens }),
    );
    assert_eq!(limiter(&format!("{WORKED_EXAMPLE} --json")).json_lines(), expected);
}

#[test]
fn the_table_shows_the_idle_refill_up_to_the_cap() {
    let table = limiter(&format!("{WORKED_EXAMPLE} --until 4")).out;
    let rows: Vec<_> = table
        .lines()
        .skip(3)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        rows[2..],
        [
            "0 refused 1",
            "1 accepted 1",
            "2 idle 3",
            "3 idle, at the cap 5",
            "4 idle, at the cap 5",
            "",
            "3 accepted, 1 refused"
        ]
    );
}

#[test]
fn requests_have_sizes_and_get_colours() {
    let lines = limiter(
        "simulate --meter srtcm --rate 1000B/s --capacity 1000 --size 600 --at 0,0,0,0:400 --json",
    )
    .json_lines();
    assert_eq!(
        lines.iter().map(|line| &line["colour"]).collect::<Vec<_>>(),
        ["green", "yellow", "red", "green"]
    );
}

#[test]
fn the_picture_in_the_docs_is_what_the_command_draws() {
    let file = tempfile::NamedTempFile::new().unwrap();
    limiter(&format!("{WORKED_EXAMPLE} --until 4 --svg {}", file.path().display()));
    assert_eq!(
        std::fs::read_to_string(file).unwrap(),
        include_str!("../../../docs/token-bucket.svg")
    );
}

#[test]
fn a_script_that_makes_no_sense_is_wrong_usage() {
    for (flags, phrase) in [
        ("--at 1,0", "rising order"),
        ("--at 5 --until 4", "rising order"),
        ("--at -1", "not a time"),
        ("--at NaN", "not a time"),
        ("--at 0:5", "size of a packet"),
        ("--cost 1", "--at 0,0,0,1"),
    ] {
        limiter(&format!("simulate --rate 2/s {flags}")).assert_refused(2, phrase);
    }
}
