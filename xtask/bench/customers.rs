//! What 100,000 customers cost: to load, and for each packet.

use std::time::Instant;

use limiter_tests::{
    baselines::Traffic,
    frames::{udp, v4},
    scripted::{policy, policy_with_customers},
    server::{Server, limiter, shell},
};

use crate::{
    cost::measure,
    median, on_own_thread, print_cells,
    subject::{ROOM, Subject},
};

const CUSTOMERS: u32 = 100_000;
const PLANS: u32 = 300;

fn rule(per: &str) -> String {
    format!("rule = [{{ name = 'a', limit = [{{ per = '{per}', rate = '10mbit' }}] }}]")
}

/// Each has an IPv4 address and an IPv6 /56.
fn rows() -> String {
    let row = |number: u32| {
        let plan = number % PLANS;
        let prefix = format!("{:x}:{:x}00", number >> 8, number & 0xff);
        format!(
            "c{number},{} 2001:db8:{prefix}::/56,{}mbit,{}kbit\n",
            v4(number),
            50 + plan,
            10_000 + plan
        )
    };
    (0..CUSTOMERS).map(row).collect()
}

pub fn run() {
    let plain = policy(&rule("source"));
    let plans = policy_with_customers(&rows(), &rule("customer"));
    let lines = [1, 1000, CUSTOMERS].map(|sending| {
        let subjects = [
            Subject::only_drop(),
            Subject::with_policy(&plain, ROOM),
            Subject::with_policy(&plans, ROOM),
        ];
        let [_, plain, plans] = measure(Traffic::Ipv4, subjects, sending);
        vec![
            sending.to_string(),
            format!("{plain:.0}"),
            format!("{plans:.0}"),
            format!("{:.2}", plans / plain),
        ]
    });
    print_cells(
        "Nanoseconds per packet in the kernel, above a program that only drops",
        &["Sending", "One plain limit", "100,000 customers", "Ratio (target 1.5)"],
        lines.into_iter(),
    );
    on_own_thread(time_commands);
}

fn time_commands() {
    let server = Server::start();
    let both_ways = rule("customer").replace("limit =", "direction = 'both', limit =");
    // Usage is saved to a real disk.
    shell(&format!("mount --bind {} /var/lib", server.path("")));
    server.file("customers.csv", &rows());
    let config = server.file("policy.toml", &format!("customers = 'customers.csv'\n{both_ways}"));
    let seconds = |arguments: &str| {
        let started = Instant::now();
        limiter(arguments);
        started.elapsed().as_secs_f64()
    };
    let frames: Vec<_> = (0..CUSTOMERS).map(|number| udp(v4(number))).collect();
    let rounds = [(); 5].map(|()| {
        server.file("customers.csv", &rows());
        let attach = seconds(&format!("attach eth0 --config {config}"));
        server.file("customers.csv", &rows().replacen("50mbit", "51mbit", 1));
        let reload = seconds("reload eth0");
        // Each of these then has every customer's figures to write.
        let [save, usage] = ["save eth0", "usage eth0 --csv"].map(|command| {
            server.sender().send_all(&frames);
            seconds(command)
        });
        limiter("detach eth0");
        [attach, reload, save, usage]
    });
    let [attach, reload, save, usage] =
        [0, 1, 2, 3].map(|at| median(rounds.map(|round| round[at]).into()));
    println!(
        "\nIn both directions: attach {attach:.2} s, reload {reload:.2} s, save {save:.2} s, usage --csv {usage:.2} s"
    );
}
