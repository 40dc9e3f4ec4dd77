//! The kernel tests that need the machine to themselves. All others run side by side.

use anyhow::{Result, ensure};

/// A test runs alone if its name contains one of these.
const ALONE: &[&str] = &[
    // They race on two CPUs, which must both be free.
    "two_cpus",
    "an_offender_stays_limited_in_a_crowd",
    // They count every BPF object of the machine.
    "stress::leaks::",
    "an_interrupted_demo",
    // They measure a rate, or keep one up, on the real clock.
    "binary::floods::",
    "binary::sharing::",
    "one_allowance",
    "through_every_fault",
    "a_storm_of_automatic_bans",
    "one_tcp_flow",
    "an_upload_that_slows_down",
    "the_demo_holds",
    "a_pipe_gets_one_line",
    "a_flood_of_new_sources_brings",
    // They run commands within a ban or a trial of a few seconds.
    "binary::attach_on_trial::",
    "an_unconfirmed_",
    "a_confirmed_policy_stays",
    "trials_end_by_themselves",
    "the_bans_of_a_trial_end",
    "a_trial_of_the_previous_release",
    "a_timed_ban_ends",
    "a_ban_from_a_time_namespace",
    "bans_that_have_ended",
    "bans_spread_end_together",
    // Their commands queue for a lock, and each waits only ten seconds for it.
    "stress::changes::",
    "commands_at_once_take_turns",
    "thirty_interfaces",
];

pub fn must_run_alone(test: &str) -> bool {
    ALONE.iter().any(|part| test.contains(part))
}

/// A test that was renamed must not slip in among the others.
pub fn check_against(tests: &[String]) -> Result<()> {
    for part in ALONE {
        let is_used = tests.iter().any(|test| test.contains(part));
        ensure!(is_used, "no test's name contains {part:?}: change or remove it in {}", file!());
    }
    Ok(())
}
