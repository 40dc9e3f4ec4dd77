//! How long the commands that change a policy take.

use std::time::Instant;

use limiter_tests::server::{Server, limiter};

use crate::{
    median, on_own_thread, print_cells,
    subject::{DNS, GAME, WEB},
};

const ROUNDS: usize = 7;

pub fn run() {
    let commands = ["attach", "apply", "set --rate", "The first ban"];
    let rounds = [(); ROUNDS].map(|()| on_own_thread(time_each));
    let lines = commands.iter().enumerate().map(|(at, command)| {
        vec![command.to_string(), format!("{:.0}", median(rounds.map(|round| round[at]).into()))]
    });
    print_cells("Milliseconds from start to exit", &["Command", "Median"], lines);
}

fn time_each() -> [f64; 4] {
    let server = Server::start();
    let [dns, game, web] = [("dns", DNS), ("game", GAME), ("web", WEB)]
        .map(|(name, text)| server.file(&format!("{name}.toml"), text));
    let milliseconds = |arguments: &str| {
        let started = Instant::now();
        limiter(arguments);
        started.elapsed().as_secs_f64() * 1e3
    };
    let attach = milliseconds(&format!("attach eth0 --config {dns}"));
    let apply = milliseconds(&format!("apply eth0 {game}"));
    limiter(&format!("apply eth0 {web}"));
    let set = milliseconds("set eth0 --rule everything-else --rate 150mbit");
    [attach, apply, set, milliseconds("ban eth0 198.51.100.7")]
}
