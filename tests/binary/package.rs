use limiter_tests::server::{Server, assert_says, built, shell};

#[test]
#[ignore = "needs root"]
fn the_package_installs_runs_and_is_removed_without_a_trace() {
    let _server = Server::without_bpffs();
    let root = tempfile::tempdir().unwrap();
    let packages = built("package");
    let root = root.path().display();
    let packages = packages.display();
    shell(&format!("mkdir -p {root}/var/lib/dpkg"));
    let dpkg = format!(
        "dpkg --root={root} --log=/dev/null --force-depends --force-script-chrootless --path-include='*'"
    );
    shell(&format!("{dpkg} --install {packages}/limiter_*.deb"));
    let files = shell(&format!("cd {root}/usr && find * ! -type d | sort"));
    assert_says(
        &files,
        &[
            "man1/limiter-attach.1.gz",
            "completions/limiter",
            "_limiter",
            "limiter.fish",
            "grafana.json",
            "fail2ban/limiter.conf",
            "crowdsec/crowdsec-sync",
            "udev/rules.d/99-limiter.rules",
            "sysinit.target.wants/limiter-boot.service",
        ],
    );
    assert_eq!(
        shell(&format!("tar -tzf {packages}/*.tar.gz | grep -v '/$' | cut -d/ -f2- | sort")),
        files
    );
    assert_says(
        &shell(&format!("cd / && {root}/usr/bin/limiter demo")),
        &["Nothing is left behind"],
    );

    let units = tempfile::tempdir().unwrap();
    let complaints = shell(&format!(
        "cd {} && cp {root}/usr/lib/systemd/system/limiter* . && sed -i 's,=-*/usr/,={root}/usr/,' * &&
         systemd-analyze verify --man=no ./limiter@eth0.service ./limiter-serve.service \
           ./limiter-boot.service ./limiter-save@eth0.timer ./limiter-refresh@eth0.timer 2>&1 &&
         systemd-analyze security --offline=true --threshold=30 ./limiter-serve.service >/dev/null",
        units.path().display()
    ));
    assert!(!complaints.contains("limiter"), "{complaints}");

    shell(&format!("mkdir -p {root}/var/lib/limiter/eth0 && {dpkg} --purge limiter"));
    assert_eq!(shell(&format!("ls {root}/var/lib")), "dpkg\n");
    assert_eq!(shell(&format!("ls {root}")), "var\n");
}

#[test]
fn the_timer_saves_often_enough_that_a_power_cut_loses_at_most_a_minute() {
    /// How long a save may wait for another command to finish.
    const WAIT_FOR_LOCK: u32 = 10;
    let timer = include_str!("../../packaging/systemd/limiter-save@.timer");
    let seconds = |key: &str| -> u32 {
        let value = timer.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        value.strip_suffix('s').unwrap().parse().unwrap()
    };
    for period in ["OnActiveSec=", "OnUnitActiveSec="] {
        assert!(seconds(period) + seconds("AccuracySec=") + WAIT_FOR_LOCK < 60);
    }
}
