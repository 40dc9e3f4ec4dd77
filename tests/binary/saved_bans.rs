//! Bans across a restart.

use std::{fs, time::Duration};

use limiter_tests::{
    frames::{udp, v4},
    server::{
        Server, assert_says, banned, binary, fed, json, limiter, lines_of, refused, shell,
        warnings, warnings_of_attach,
    },
    strace::steps_of,
};

use super::reload::route_through;

const BANNING: &str = "rule = [{ name = 'strict', ban = { after = 5, within = '1m', for = '10m' }, \
                       limit = [{ rate = '3/hour' }] }]";

struct Host {
    server: Server,
    attach: String,
    file: String,
}

impl Host {
    fn start() -> Self {
        let server = Server::start();
        let policy = server.file("policy.toml", BANNING);
        let state = server.path("state");
        let attach = format!("attach eth0 --config {policy} --state-dir {state}");
        Self { file: server.path("state/eth0/bans"), server, attach }
    }

    fn attached() -> Self {
        let host = Self::start();
        assert_eq!(warnings_of_attach(&host.attach), "");
        host
    }

    /// Gives the warnings of the attach.
    fn restart(&self) -> String {
        limiter("detach eth0");
        warnings_of_attach(&self.attach)
    }

    fn passing<const N: usize>(&self, sources: [u32; N]) -> [usize; N] {
        sources.map(|source| self.server.passes(&udp(v4(source)), 1))
    }
}

#[test]
#[ignore = "needs root"]
fn bans_come_back_with_their_owners_and_the_time_that_they_have_left() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1 10.0.0.2 --for 1h --by fail2ban --reason sshd");
    limiter("ban eth0 10.0.0.1 2001:db8::/32");
    limiter("ban eth0 10.0.0.3 --for 1s");
    limiter("unban eth0 10.0.0.2");
    limiter("detach eth0");
    std::thread::sleep(Duration::from_secs(2));
    assert_says(&limiter(&host.attach), &["2 restored"]);
    assert_eq!(host.passing([1, 2, 3]), [0, 1, 1]);
    let timed = &json("explain eth0 10.0.0.1")["ban"]["also"][0];
    assert_eq!([&timed["by"], &timed["reason"]], ["fail2ban", "sshd"]);
    assert!((3500.0..3598.1).contains(&timed["seconds_left"].as_f64().unwrap()));

    limiter("upgrade eth0 --max-sources 1000");
    limiter("unban eth0 10.0.0.1");
    assert_eq!((host.restart(), banned("eth0")), (String::new(), 1));
    assert_eq!(shell(&format!("stat -c %a {}", host.file)), "600\n");
}

#[test]
#[ignore = "needs root"]
fn automatic_bans_come_back_once_saved_unless_they_were_lifted() {
    let host = Host::attached();
    [1, 2].into_iter().for_each(|source| host.server.sender().send(&udp(v4(source)), 20));
    limiter("save eth0");
    limiter("unban eth0 10.0.0.2");
    for _ in 0..2 {
        host.restart();
        assert_eq!(host.passing([1, 2]), [0, 1]);
        assert_says(&limiter("explain eth0 10.0.0.1"), &["by the rule strict", "9m"]);
    }
    limiter("unban eth0 10.0.0.1");
    host.restart();
    assert_eq!(banned("eth0"), 0);
}

#[test]
#[ignore = "needs root"]
fn the_automatic_bans_of_a_trial_are_not_saved() {
    let host = Host::attached();
    limiter(&format!("apply eth0 {} --confirm-within 1h", host.server.path("policy.toml")));
    host.server.sender().send(&udp(v4(1)), 20);
    limiter("ban eth0 10.0.0.2");
    limiter("save eth0");
    host.restart();
    assert_eq!(host.passing([1, 2]), [1, 0]);
}

#[test]
#[ignore = "needs root"]
fn the_limits_come_up_whatever_has_happened_to_the_file() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1");
    limiter("ban eth0 10.0.0.2");
    let whole = fs::read_to_string(&host.file).unwrap();
    for (text, flaw, left) in [
        (whole.replace("10.0.0.1", "10.0.0.9"), "line 2 is damaged", 1),
        (whole.replace("bans 1", "bans 2"), "newer limiter", 0),
        ("\0".repeat(whole.len()), "first line", 0),
        (String::new(), "first line", 0),
    ] {
        fs::write(&host.file, &text).unwrap();
        assert_says(&host.restart(), &[flaw, "bans.damaged"]);
        assert_eq!((host.server.passes(&udp(v4(9)), 5), banned("eth0")), (3, left));
        assert_eq!(fs::read_to_string(format!("{}.damaged", host.file)).unwrap(), text);
        assert_eq!(host.restart(), "");
    }
    fs::write(&host.file, &whole[..whole.len() - 9]).unwrap();
    assert_eq!((host.restart(), host.passing([1, 2])), (String::new(), [0, 1]));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_stops_no_ban_and_the_file_catches_up() {
    let host = Host::start();
    let state = host.server.path("state");
    shell(&format!("mkdir {state} && mount -t tmpfs -o size=64k tmpfs {state}"));
    limiter(&host.attach);
    let said = fed("ban eth0 -", &lines_of(1..=20_000));
    assert_says(&String::from_utf8(said.stderr).unwrap(), &["not saved", "No space left"]);
    assert_says(&refused("save eth0"), &["No space left"]);
    assert_eq!(host.passing([20_000]), [0]);
    assert_says(&limiter("status eth0"), &["not saved", "limiter save"]);

    shell(&format!("mount -o remount,size=4m {state}"));
    assert_eq!(warnings("unban eth0 10.0.0.1"), "");
    assert!(!limiter("status eth0").contains("not saved"));
    assert_eq!((host.restart(), banned("eth0")), (String::new(), 19_999));

    // A damaged file stays in use for as long as it cannot be replaced.
    shell(&format!("sed -i '2s/10.0.0.2/10.0.0.1/' {}; ! cp /dev/zero {state}/filler", host.file));
    for _ in 0..2 {
        assert_says(&host.restart(), &["line 2 is damaged", "not saved"]);
        assert!(banned("eth0") > 18_000);
    }
    shell(&format!("umount {state}"));
}

#[test]
#[ignore = "needs root"]
fn a_command_that_is_killed_before_it_has_saved_is_caught_up_with() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1");
    let file = &host.file;
    let binary = binary().display().to_string();
    shell(&format!(
        "! strace -o /dev/null -P {file} -e inject=openat:signal=KILL {binary} ban eth0 10.0.0.2"
    ));
    assert!(!fs::read_to_string(file).unwrap().contains("10.0.0.2"));
    limiter("ban eth0 10.0.0.3");
    host.restart();
    assert_eq!(host.passing([1, 2, 3]), [0, 0, 0]);
}

#[test]
#[ignore = "needs root"]
fn the_file_does_not_grow_with_the_number_of_commands() {
    let host = Host::attached();
    let lengths = (0..20).map(|_| {
        fed("ban eth0 - --for 1h", &lines_of(1..=5000));
        fs::metadata(&host.file).unwrap().len()
    });
    let lengths: Vec<_> = lengths.collect();
    assert!(lengths.iter().all(|length| *length < 4 * lengths[0]), "{lengths:?}");
}

#[test]
#[ignore = "needs root"]
fn saving_neither_moves_the_directory_nor_overwrites_bans_that_were_never_restored() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1");
    let save = |name| format!("save eth0 --state-dir {}", host.server.path(name));
    assert_says(&limiter(&save("elsewhere")), &["state/eth0"]);
    limiter("ban eth0 10.0.0.2");
    limiter("detach eth0");
    limiter("attach eth0 --rate 10pps");
    assert_says(&refused(&save("state")), &["did not start from"]);
    host.restart();
    assert_eq!(host.passing([1, 2]), [0, 0]);
}

#[test]
#[ignore = "needs root"]
fn an_address_that_was_exempted_from_a_ban_is_not_cut_off_by_a_restart() {
    let host = Host::attached();
    limiter("set eth0 --allow 10.0.0.1,192.0.2.9");
    limiter("ban eth0 10.0.0.0/8");
    for _ in 0..2 {
        assert_says(&host.restart(), &["10.0.0.1 stays allowed"]);
        assert_eq!(host.passing([1, 2]), [1, 0]);
        assert_eq!(json("status eth0")["allow"].as_array().unwrap().len(), 1);
    }
    limiter("set eth0 --disallow 10.0.0.1");
    assert_eq!((host.restart(), host.passing([1])), (String::new(), [0]));
}

#[test]
#[ignore = "needs root"]
fn no_other_allow_entry_comes_back_and_a_ban_of_the_gateway_is_warned_of() {
    let host = Host::start();
    route_through(&host.server, "192.0.2.254");
    limiter(&format!("{} --allow 192.0.2.254", host.attach));
    limiter("ban eth0 192.0.2.0/24 10.0.0.1");
    limiter("set eth0 --allow 10.1.0.0/16");
    assert_says(&host.restart(), &["the ban of 192.0.2.0/24 covers the default gateway"]);
    assert_eq!(json("status eth0")["allow"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root"]
fn a_wider_allow_entry_keeps_sparing_a_banned_address_though_the_disk_was_read_only() {
    let host = Host::start();
    let state = host.server.path("state");
    shell(&format!("mkdir {state} && mount -t tmpfs tmpfs {state}"));
    limiter(&host.attach);
    limiter("ban eth0 10.0.0.7 10.0.1.1 10.0.1.2");
    shell(&format!("mount -o remount,ro {state}"));
    assert_says(&warnings("set eth0 --allow 10.0.0.0/24"), &["not saved"]);
    assert_says(&warnings("unban eth0 10.0.1.1"), &["not saved"]);
    assert_says(&refused("save eth0"), &["Read-only"]);
    shell(&format!("mount -o remount,rw {state}"));
    limiter("save eth0");
    assert_eq!(json("status eth0")["warnings"], serde_json::json!([]));
    assert_says(&host.restart(), &["10.0.0.0/24 stays allowed"]);
    assert_eq!(host.passing([7, 257, 258]), [1, 1, 0]);
    shell(&format!("umount {state}"));
}

#[test]
#[ignore = "needs root"]
fn a_boot_with_a_wrong_date_loses_no_ban_and_shortens_none() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1 --for 30d");
    let at = |date: &str, line: &str| {
        shell(&format!(
            "FAKETIME_DONT_FAKE_MONOTONIC=1 faketime '{date}' {} {line}",
            binary().display()
        ))
    };
    for (date, passing) in [("+1 year", 1), ("+10 days", 0), ("1970-01-02", 0)] {
        for is_set_right_in_that_boot in [false, true] {
            limiter("detach eth0");
            at(date, &host.attach);
            assert_eq!(host.passing([1]), [passing], "{date}");
            at(date, "ban eth0 10.0.0.2 --for 30d");
            at(date, "save eth0");
            if is_set_right_in_that_boot {
                limiter("save eth0");
            } else {
                at(date, "detach eth0");
                limiter(&host.attach);
            }
            assert_eq!(host.passing([1, 2]), [0, 0], "{date}");
            assert_says(&limiter("explain eth0 10.0.0.1"), &["29days 23h"]);
            limiter("unban eth0 10.0.0.2");
        }
    }
    limiter("ban eth0 10.0.0.3 --for 30d");
    limiter("detach eth0");
    at("+1 year", &host.attach);
    at("+1 year", "unban eth0 10.0.0.3");
    limiter("save eth0");
    assert_eq!(host.passing([1, 2, 3]), [0, 1, 1]);
}

#[test]
#[ignore = "needs root"]
fn an_attach_that_could_not_restore_keeps_the_file_says_so_and_is_finished_by_a_second_try() {
    let host = Host::attached();
    limiter("ban eth0 10.0.0.1");
    limiter("detach eth0");
    let steps = steps_of(&host.attach, &host.file);
    let is_restoring = |text: &str| text.contains("UPDATE_BATCH") && !text.contains("count=0");
    let restoring = steps.iter().rfind(|step| is_restoring(&step.text)).unwrap();
    for is_killed in [false, true] {
        limiter("detach eth0");
        let output =
            if is_killed { restoring.kill(&host.attach) } else { restoring.fail(&host.attach) };
        assert_eq!((output.status.success(), host.passing([1])), (!is_killed, [1]));
        assert_says(&limiter("status eth0"), &["saved bans are not in force"]);
        assert_says(&shell(&format!("cat {0} && ! ls {0}.damaged", host.file)), &["10.0.0.1"]);
        assert_says(
            &refused(&format!("{} --confirm-within 1h", host.attach)),
            &["already attached"],
        );
        limiter(&host.attach);
        assert_eq!(
            (host.passing([1]), json("status eth0")["warnings"].to_string()),
            ([0], "[]".into())
        );
        assert_says(&refused(&host.attach), &["already attached"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_walk_of_the_bans_that_cannot_finish_is_an_error() {
    let _host = Host::attached();
    limiter("ban eth0 10.0.0.1");
    let steps = steps_of("stats eth0", "none");
    let walk = steps.iter().rfind(|step| step.text.contains("LOOKUP_BATCH")).unwrap();
    let output = walk.fail_from_here("stats eth0", "EINTR");
    assert_says(&String::from_utf8_lossy(&output.stderr), &["kept changing"]);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
#[ignore = "needs root"]
fn automatic_bans_are_saved_by_a_detach_even_after_the_interface_has_gone() {
    let host = Host::attached();
    assert_eq!(host.server.passes(&udp(v4(1)), 20), 3);
    shell("ip link del eth0");
    limiter("detach eth0");
    host.server.plug_in();
    limiter(&host.attach);
    assert_says(&limiter("explain eth0 10.0.0.1"), &["by the rule strict"]);
}
