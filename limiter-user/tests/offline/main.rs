//! The real binary, in what needs no privileges.

mod ban_schedules;
mod captures;
mod check;
mod cluster;
mod customers;
mod lints;
mod lists;
mod network;
mod replay;
mod replay_copies;
mod replay_gzip;
mod replay_merged;
mod replay_policy;
mod replay_suggest;
mod simulate;
mod tables;
mod usage;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

struct Outcome {
    status: Option<i32>,
    out: String,
    errors: String,
}

impl Outcome {
    #[track_caller]
    fn json_lines(&self) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{}", self.errors);
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_refused(&self, status: i32, phrase: &str) {
        assert!(
            self.status == Some(status) && self.errors.contains(phrase),
            "no {phrase:?} in {:?}: {}",
            self.status,
            self.errors
        );
    }
}

fn limiter(arguments: &str) -> Outcome {
    limiter_reading(arguments, &[])
}

fn limiter_reading(arguments: &str, input: &[u8]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_limiter"));
    command
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse before it has read everything.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code(), out, errors }
}
