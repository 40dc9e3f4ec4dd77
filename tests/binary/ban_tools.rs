//! The shipped fail2ban action and CrowdSec recipe, with Debian's builds of those programs.

use std::process::Command;

use limiter_tests::{
    daemon::{Daemon, wait_for},
    frames::{udp, udp_between, v4},
    server::{Server, assert_says, banned, binary, built, json, limiter, shell},
};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging");

fn protected_server() -> Server {
    let server = Server::start();
    shell("ip link set lo up");
    limiter("attach eth0 --rate 1000pps --allow 10.0.0.8");
    server
}

/// A shell command line that finds limiter and the tools as if they were installed.
fn as_installed(line: &str) -> String {
    let tools = built("ban-tools");
    let limiter = binary();
    let tools = tools.display();
    let beside = limiter.parent().unwrap().display();
    format!(
        "export PATH={tools}/usr/bin:{beside}:$PATH PYTHONPATH={tools}/usr/lib/python3/dist-packages \
         PYTHONDONTWRITEBYTECODE=1; {line}"
    )
}

fn start(line: &str) -> Daemon {
    Daemon::start(Command::new("sh").args(["-c", &as_installed(&format!("exec {line}"))]))
}

#[track_caller]
fn wait_until_passing(server: &Server, source: u32, passes: bool) {
    wait_for(&passes.to_string(), || (server.passes(&udp(v4(source)), 1) == 1).to_string());
}

struct Fail2ban {
    daemon: Daemon,
    config: String,
    log: String,
}

impl Fail2ban {
    /// With Debian's filter for sshd, and these settings in its jail.
    fn start(server: &Server, settings: &str) -> Self {
        let config = server.path("fail2ban");
        let log = server.file("auth.log", "");
        shell(&format!(
            "cp -R {}/etc/fail2ban {config} && cp {PACKAGING}/fail2ban/limiter.conf {config}/action.d",
            built("ban-tools").display()
        ));
        server.file(
            "fail2ban/fail2ban.local",
            &format!(
                "[Definition]\nlogtarget = STDOUT\nsocket = {config}/socket\n\
                 pidfile = {config}/pid\ndbfile = {config}/database\nallowipv6 = yes\n"
            ),
        );
        server.file(
            "fail2ban/jail.local",
            &format!(
                "[sshd]\nenabled = true\nbackend = polling\nusedns = no\nignoreself = false\n\
                 logpath = {log}\nbanaction = limiter[interfaces=\"eth0\"]\n{settings}\n"
            ),
        );
        let daemon = start(&format!("fail2ban-server -c {config} -f start"));
        daemon.wait_for("Jail 'sshd' started");
        Self { daemon, config, log }
    }

    fn log_failed_logins(&self, address: &str) {
        // The filter takes lines with one process id for one client's.
        let line = format!("host sshd[$$]: Failed password for root from {address} port 4242 ssh2");
        shell(&format!("yes \"$(date '+%b %e %T') {line}\" | head -5 >> {}", self.log));
    }

    fn client(&self, arguments: &str) {
        shell(&as_installed(&format!("fail2ban-client -c {} {arguments}", self.config)));
    }
}

#[test]
#[ignore = "needs root"]
fn fail2ban_takes_a_log_line_to_a_dropped_packet_and_back() {
    let server = protected_server();
    let fail2ban = Fail2ban::start(&server, "bantime = 1h");
    limiter("ban eth0 10.0.0.2 --by operator");
    for address in ["10.0.0.8", "2001:db8::1", "10.0.0.2", "10.0.0.3", "10.0.0.1"] {
        fail2ban.log_failed_logins(address);
    }
    wait_until_passing(&server, 1, false);
    wait_for("4 banned", || format!("{} banned after:\n{}", banned("eth0"), fail2ban.daemon.log()));
    let ban = &json("explain eth0 10.0.0.1")["ban"];
    assert_eq!([&ban["by"], &ban["reason"]], ["fail2ban-sshd", "sshd"]);
    assert!((3500.0..=3600.0).contains(&ban["seconds_left"].as_f64().unwrap()));

    fail2ban.client("set sshd unbanip 10.0.0.1");
    wait_until_passing(&server, 1, true);
    fail2ban.client("stop");
    wait_until_passing(&server, 3, true);
    assert_eq!((server.passes(&udp(v4(2)), 1), banned("eth0")), (0, 1));
    assert!(!fail2ban.daemon.log().contains("ERROR"), "{}", fail2ban.daemon.log());
}

#[test]
#[ignore = "needs root"]
fn fail2ban_bans_for_ever_an_attacker_who_is_still_connected() {
    let server = protected_server();
    server.add_addresses();
    let _sshd = std::net::TcpListener::bind("192.0.2.1:22").unwrap();
    let _session = server.client.run(|| Ok(std::net::TcpStream::connect("192.0.2.1:22")?)).unwrap();
    let fail2ban = Fail2ban::start(&server, "bantime = -1");
    fail2ban.log_failed_logins("192.0.2.7");
    wait_for("1", || banned("eth0").to_string());
    assert!(json("explain eth0 192.0.2.7")["ban"]["seconds_left"].is_null());
}

#[test]
#[ignore = "needs root"]
fn fail2ban_passes_a_rule_on() {
    let server = protected_server();
    let policy = "rule = [{ name = 'web', port = 9 }, { name = 'rest' }]";
    limiter(&format!("apply eth0 {}", server.file("policy.toml", policy)));
    let fail2ban = Fail2ban::start(&server, "action = limiter[name=sshd, rule=web]");
    fail2ban.log_failed_logins("10.0.0.1");
    wait_until_passing(&server, 1, false);
    assert_eq!(server.passes(&udp_between(v4(1), 9, 22, 18), 1), 1);
    fail2ban.client("stop");
    wait_until_passing(&server, 1, true);
}

/// Only CrowdSec's local API, which has no account with its makers. Gives the flag for `cscli`.
fn start_crowdsec(server: &Server) -> (Daemon, String) {
    let dir = server.path("");
    let tools = built("ban-tools");
    server.file("index.json", "{}");
    server.file("simulation.yaml", "simulation: false\n");
    server.file("credentials.yaml", "url: http://127.0.0.1:8080\n");
    let config = format!(
        "common: {{ log_media: stdout, log_level: info, working_dir: {dir} }}
config_paths: {{ config_dir: {dir}, data_dir: {dir}, hub_dir: {dir}, index_path: {dir}index.json,
                simulation_path: {dir}simulation.yaml }}
cscli: {{ output: human }}
db_config: {{ type: sqlite, db_path: {dir}crowdsec.db }}
api:
  client: {{ credentials_path: {dir}credentials.yaml }}
  server: {{ listen_uri: '127.0.0.1:8080', profiles_path: {}/etc/crowdsec/profiles.yaml,
            console_path: {dir}console.yaml }}
",
        tools.display()
    );
    let flag = format!("-c {}", server.file("crowdsec.yaml", &config));
    shell(&as_installed(&format!("cscli {flag} machines add test --auto --force")));
    let daemon = start(&format!("crowdsec {flag} -no-cs"));
    wait_for(":8080", || shell("ss -ltn"));
    (daemon, flag)
}

#[test]
#[ignore = "needs root"]
fn the_bans_of_crowdsec_are_renewed_for_as_long_as_it_has_them() {
    let server = protected_server();
    let (crowdsec, flag) = start_crowdsec(&server);
    let decisions =
        |arguments: &str| shell(&as_installed(&format!("cscli {flag} decisions {arguments}")));
    let sync = format!("{PACKAGING}/crowdsec/crowdsec-sync eth0 {flag}");
    let passing = || [1, 2, 3, 8, 300].map(|source| server.passes(&udp(v4(source)), 1));
    assert_says(&shell(&as_installed(&sync)), &["nothing to ban"]);

    let imported = server.file("both.csv", "value,duration\n10.0.0.1,4h\n10.0.0.2,4h\n");
    decisions(&format!("import -i {imported}"));
    for decision in [
        "--ip 10.0.0.3 --type captcha",
        "--ip 10.0.0.8",
        "--range 10.0.1.0/24",
        "--scope username --value root",
    ] {
        decisions(&format!("add {decision}"));
    }
    shell(&as_installed(&sync));
    assert_eq!(passing(), [0, 0, 1, 1, 0]);
    let ban = &json("explain eth0 10.0.0.1")["ban"];
    assert_eq!(ban["by"], "crowdsec");
    assert!((200.0..=300.0).contains(&ban["seconds_left"].as_f64().unwrap()));

    // As if the five minutes had passed.
    limiter("unban eth0 0.0.0.0/0 --by crowdsec");
    decisions("delete --ip 10.0.0.2");
    wait_for("Banned 10.0.0.1, 10.0.1.0/24 ", || shell(&as_installed(&sync)));

    drop(crowdsec);
    shell(&as_installed(&format!("! {sync}")));
    assert_eq!(passing()[0], 0);
}
