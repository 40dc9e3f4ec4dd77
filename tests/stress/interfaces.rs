use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{udp, v4},
    server::{Server, command, limiter, pins, shell},
    terminal::Terminal,
};

use super::extent;

fn wait_for_metric(series: &str) {
    wait_for(series, || http(9743, "GET /metrics"));
}

/// `watch` in a pipe and on a terminal.
struct Watchers(Daemon, Terminal);

impl Watchers {
    fn start() -> Self {
        let lines = Daemon::start(&mut command("watch eth0 --interval 50ms --json"));
        let dashboard = Terminal::run("watch eth0 --interval 100ms");
        lines.wait_for("per_second");
        dashboard.wait_for("quit");
        Self(lines, dashboard)
    }

    fn wait_for_drops(&self, packets: u32) {
        self.0.wait_for(&format!(r#""dropped":{{"packets":{packets},"#));
    }

    fn assert_they_say_why_they_end(self) {
        let Self(mut lines, dashboard) = self;
        lines.wait_for("help: ");
        assert_eq!(lines.child.wait().unwrap().code(), Some(1), "{}", lines.log());
        dashboard.wait_for("help: ");
        dashboard.wait_for("exit=1");
    }
}

#[test]
#[ignore = "needs root"]
fn watch_and_serve_follow_an_interface_that_goes_down_is_renamed_or_is_deleted() {
    let server = Server::start();
    shell("ip link set lo up");
    let mut serve = Daemon::start(&mut command("serve eth0"));
    for _ in 0..extent(1, 10) {
        limiter("attach eth0 --rate 1/hour --capacity 5");
        let watchers = Watchers::start();
        wait_for_metric(r#"limiter_protected{interface="eth0"} 1"#);
        assert_eq!(server.passes(&udp(v4(1)), 10), 5);
        shell("ip link set eth0 down");
        watchers.wait_for_drops(5);

        shell("ip link set eth0 name wan0");
        wait_for_metric(r#"limiter_protected{interface="eth0"} 0"#);
        watchers.assert_they_say_why_they_end();
        limiter("set wan0 --capacity 6");
        shell("ip link set wan0 name eth0 && ip link set eth0 up");
        wait_for("LOWER_UP", || server.on_client("ip link show eth0 up | grep 'state UP' || true"));
        assert_eq!(server.passes(&udp(v4(1)), 10), 0);
        let watchers = Watchers::start();
        watchers.wait_for_drops(15);
        wait_for_metric(r#"verdict="dropped"} 15"#);

        shell("ip link delete eth0");
        wait_for_metric(r#"limiter_protected{interface="eth0"} 0"#);
        watchers.assert_they_say_why_they_end();
        server.plug_in();
    }
    limiter("attach eth0 --rate 1/hour");
    limiter("detach eth0");
    assert_eq!(pins(), "");
    assert!(serve.child.try_wait().unwrap().is_none() && !serve.log().contains("panicked"));
}
