//! Each changing command is killed, and is failed, at each of its system calls that matter.
//!
//! Afterwards the old state or the new holds on the wire, `status` and the exit status tell which,
//! and running the command again leaves the kernel and the disk as if nothing had happened.

mod host;

use std::{os::unix::process::ExitStatusExt, process::Output};

use host::{Host, STATE};
use limiter_tests::{
    server::{command, limiter},
    strace::{Step, steps_of},
};

use super::extent;

/// `ATTACH` in a line stands for `attach` with the sweep's flags.
struct Case {
    before: &'static [&'static str],
    line: &'static str,
}

const WITH_A_BAN: &[&str] = &["ATTACH both", "ban eth0 10.0.0.7"];
const ON_TRIAL: &[&str] = &["ATTACH incoming", "apply eth0 both --confirm-within 1h"];

macro_rules! cases {
    ($($name:ident: $before:expr, $line:expr;)*) => {
        mod in_xdp_mode {
            $(#[test]
            #[ignore = "needs root"]
            fn $name() {
                use super::*;
                sweep(&Case { before: $before, line: $line }, "native", limiter);
            })*
        }

        mod with_tcx {
            $(#[test]
            #[ignore = "needs root"]
            fn $name() {
                use super::*;
                sweep(&Case { before: $before, line: $line }, "tc", limiter);
            })*
        }
    };
}

cases! {
    an_attach_finishes: &["ATTACH incoming", "ban eth0 10.0.0.7", "detach eth0"], "ATTACH both";
    a_set_finishes: &["ATTACH incoming --allow 10.0.0.3"], "set eth0 --disallow 10.0.0.3 --allow 10.0.0.4";
    an_apply_that_adds_tc_finishes: &["ATTACH incoming"], "apply eth0 both";
    an_apply_that_removes_tc_finishes: &["ATTACH both"], "apply eth0 incoming";
    an_apply_on_trial_finishes: &["ATTACH incoming"], "apply eth0 both --confirm-within 1h";
    a_confirm_finishes: ON_TRIAL, "confirm eth0";
    a_revert_finishes: ON_TRIAL, "revert eth0";
    a_reload_finishes: &["ATTACH incoming"], "reload eth0";
    a_first_ban_finishes: &["ATTACH incoming"], "ban eth0 10.0.0.7 10.0.0.8";
    a_last_unban_finishes: WITH_A_BAN, "unban eth0 10.0.0.7";
    a_save_finishes: &["ATTACH incoming"], "save eth0";
    an_upgrade_finishes: &["ATTACH both"], "upgrade eth0 --max-sources 1024";
    a_detach_finishes: WITH_A_BAN, "detach eth0";
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Error,
}

/// `release` runs the lines that come before.
fn sweep(case: &Case, mode: &str, release: fn(&str) -> String) {
    // Customers make a program slow to load, so only the commands that carry usage over have any.
    let host =
        Host::start(["ATTACH", "save", "detach"].iter().any(|verb| case.line.starts_with(verb)));
    let attach = format!("attach eth0 --mode {mode} --max-sources 64 --state-dir {STATE} --config");
    let line = case.line.replace("ATTACH", &attach);
    let prepare = || {
        host.write_list(false);
        for line in case.before {
            release(&line.replace("ATTACH", &attach));
            if line.starts_with("ATTACH") {
                host.send_traffic();
            }
        }
        host.write_list(line.starts_with("reload"));
    };

    prepare();
    let old = host.look();
    let steps = steps_of(&line, STATE);
    let new = host.look();
    let saved = host.clean_up();
    assert!(old.in_force != new.in_force || line.starts_with("save"));

    let faults = faults_among(&steps);
    for (fault, step) in faults {
        let place = format!("{fault:?} at {}", step.text);
        let _named = NameOnPanic(&place);
        prepare();
        let output = match fault {
            Fault::Kill => step.kill(&line),
            Fault::Error => step.fail(&line),
        };
        let found = host.look();
        let is_as_told = match (fault, output.status.code()) {
            (Fault::Kill, _) if output.status.signal() == Some(libc::SIGKILL) => {
                found.shows(&old) || found.shows(&new)
            }
            (_, Some(0)) => found.shows(&new),
            (Fault::Error, Some(1)) => found.shows(&old),
            _ => false,
        };
        assert!(is_as_told, "{}, and then {:?} {}", told(&output), found.in_force, found.warnings);

        let again = command(&line).output().unwrap();
        let had_finished = found.shows(&new) && found.warnings == new.warnings;
        assert!(again.status.success() || had_finished, "run again: {}", told(&again));
        let at_last = host.look();
        assert_eq!((&at_last.in_force, &at_last.warnings), (&new.in_force, &new.warnings));
        assert_eq!(host.clean_up(), saved);
    }
}

/// A kill matters at a call that changes something. So does an error, and also at any call that comes
/// after the programs are loaded, when the command may have committed already.
fn faults_among(steps: &[Step]) -> Vec<(Fault, &Step)> {
    let loaded = steps.iter().rposition(|step| step.text.contains("BPF_PROG_LOAD")).unwrap_or(0);
    let kills: Vec<_> = steps.iter().filter(|step| step.is_lasting).collect();
    // Asking after a map that has just been opened fails in the same way as opening it.
    let is_late = |index, step: &Step| index >= loaded && !step.text.contains("GET_INFO_BY_FD");
    let errors =
        steps.iter().enumerate().filter(|(index, step)| step.is_lasting || is_late(*index, step));
    let errors: Vec<_> = errors.map(|(_, step)| step).collect();
    assert!(kills.len() >= 2, "{steps:?}");

    eprintln!("{} kills and {} errors in the whole sweep", kills.len(), errors.len());
    let sample = vec![
        (Fault::Kill, kills[kills.len() * 3 / 4]),
        (Fault::Error, errors[errors.len() * 2 / 3]),
    ];
    let each_kill = kills.into_iter().map(|step| (Fault::Kill, step));
    extent(sample, each_kill.chain(errors.into_iter().map(|step| (Fault::Error, step))).collect())
}

fn told(output: &Output) -> String {
    format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr))
}

struct NameOnPanic<'a>(&'a str);

impl Drop for NameOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("after the fault: {}", self.0);
        }
    }
}

mod with_releases {
    use limiter_tests::previous::of_format_4;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn an_upgrade_from_format_4_finishes() {
        sweep(
            &Case { before: WITH_A_BAN, line: "upgrade eth0 --max-sources 1024" },
            "native",
            of_format_4,
        );
    }
}
