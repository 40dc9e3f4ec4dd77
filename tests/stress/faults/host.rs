//! A host to run one command on again and again, and all that can be seen of it afterwards.

use limiter_tests::{
    frames::{udp, udp_between, v4},
    server::{ETH, Server, command, json, limiter, network, packets, pins, shell},
    wire::Wire,
};
use limiter_user::{bans::Moment, saved::StateDir};
use serde_json::Value;

const LIMITED: u32 = 1;
const CUSTOMER: u32 = 2;
const DENIED: u32 = 9;

/// Every command of the sweep bans or unbans only these.
const BANNABLE: [u32; 2] = [7, 8];

/// The state directory.
pub const STATE: &str = "/var/lib/kept";

const FREE_PORT: u16 = 7;

const LIMIT: &str =
    "{ name = 'free', port = 7 }, { name = 'in', limit = [{ rate = '1/day', capacity = 3 }] }";
const OUTGOING: &str = "{ name = 'out', direction = 'egress', action = 'drop' }";

pub struct Host {
    server: Server,
    untouched_network: String,
}

/// What limiter says is in force, once traffic has shown that it is.
#[derive(Debug, PartialEq)]
pub struct InForce {
    policy: String,
    banned: Vec<u32>,
}

pub struct Sight {
    /// Nothing, if the interface is not protected.
    pub in_force: Option<InForce>,
    pub warnings: String,
}

/// What the next attach would start from.
#[derive(Debug, PartialEq)]
pub struct OnDisk {
    policy: Option<String>,
    banned: Vec<String>,
    customers_packets: u64,
}

impl Sight {
    /// The saved bans may be missing, as long as `status` says so.
    pub fn shows(&self, expected: &Self) -> bool {
        match (&self.in_force, &expected.in_force) {
            (Some(found), Some(expected))
                if self.warnings.contains("saved bans are not in force") =>
            {
                found.policy == expected.policy
            }
            (found, expected) => found == expected,
        }
    }
}

impl Host {
    /// Its directory, which has the policies `incoming` and `both`, becomes the current one.
    pub fn start(has_customers: bool) -> Self {
        let server = Server::start();
        server.file("customers.csv", "name,addresses,down,up\nAnn,10.0.0.2,1mbit,1mbit\n");
        let customers = if has_customers { "customers = 'customers.csv'" } else { "" };
        let files = format!("{customers}\ndeny_files = ['list']");
        server.file("incoming", &format!("{files}\nrule = [{LIMIT}]"));
        server.file("both", &format!("{files}\ndeny = '10.0.0.9'\nrule = [{LIMIT}, {OUTGOING}]"));
        std::env::set_current_dir(server.path("")).unwrap();
        Self { server, untouched_network: network() }
    }

    /// Has the list deny one more address, or not.
    pub fn write_list(&self, is_longer: bool) {
        self.server.file("list", if is_longer { "10.0.0.10\n10.0.0.9\n" } else { "10.0.0.10\n" });
    }

    /// Empties a bucket, and gives the customer some usage.
    pub fn send_traffic(&self) {
        for source in [LIMITED, CUSTOMER] {
            self.server.sender().send(&udp(v4(source)), 3);
        }
    }

    pub fn look(&self) -> Sight {
        let status = command("status eth0 --json").output().unwrap();
        let report: Value = serde_json::from_slice(&status.stdout).unwrap();
        let passing = self.passing([LIMITED, DENIED, BANNABLE[0], BANNABLE[1]]);
        if !status.status.success() {
            assert_eq!(passing, [4; 4], "{report}");
            return Sight { in_force: None, warnings: String::new() };
        }
        assert_eq!(shell("ip link show eth0").contains("xdp"), report["mode"] != "tc");
        let policy = limiter("status eth0 --config");
        let stats = json("stats eth0");
        let is_of = |entry: &Value, source| entry["source"] == v4(source).to_string();

        // The source has had its three tokens, now or before the command, and never more.
        let limited =
            stats["sources"].as_array().unwrap().iter().find(|entry| is_of(entry, LIMITED));
        assert_eq!(limited.map(|entry| packets(entry).0), Some(3), "{stats}");
        assert_eq!(passing[1] == 0, policy.contains("10.0.0.9"), "{policy}");
        assert_eq!(
            self.server.delivers(&udp(v4(LIMITED)), 1) == 0,
            policy.contains("egress"),
            "{policy}"
        );
        let is_listed =
            |source| stats["bans"].as_array().unwrap().iter().any(|ban| is_of(ban, source));
        assert_eq!([passing[2] == 0, passing[3] == 0], BANNABLE.map(is_listed), "{stats}");

        let slots = &report["table"]["slots"];
        let is_on_trial = !report["trial_seconds_left"].is_null();
        let in_force = InForce {
            policy: format!("{policy}{slots} slots, on trial: {is_on_trial}"),
            banned: BANNABLE.into_iter().filter(|source| is_listed(*source)).collect(),
        };
        Sight { in_force: Some(in_force), warnings: report["warnings"].to_string() }
    }

    /// How many of four packets from each come through. All but the first go to a port with no limit.
    fn passing(&self, sources: [u32; 4]) -> [usize; 4] {
        let frames = sources.map(|source| match source {
            LIMITED => udp(v4(source)),
            _ => udp_between(v4(source), 9, FREE_PORT, 0),
        });
        let sender = self.server.sender();
        let receiver = Wire::ip_receiver(&self.server.namespace, ETH);
        frames.iter().for_each(|frame| sender.send(frame, 4));
        let received = receiver.drain();
        frames.map(|frame| received.iter().filter(|arrived| **arrived == frame).count())
    }

    /// Detaches, checks that nothing is left in the kernel, and empties the state directory.
    pub fn clean_up(&self) -> OnDisk {
        command("detach eth0").output().unwrap();
        assert_eq!((pins(), network()), (String::new(), self.untouched_network.clone()));
        let dir = StateDir::new(STATE.as_ref(), ETH).unwrap();
        let (bans, damage) = dir.read_bans(Moment::now()).unwrap();
        let usage = dir.read_usage().unwrap().usage;
        assert!(damage.is_empty());
        let policy = dir.last_good_policy().map(|(policy, _)| {
            let mut text = Vec::new();
            policy.export(&mut text).unwrap();
            String::from_utf8(text).unwrap()
        });
        let banned = bans.current().iter().map(|ban| ban.prefix.to_string()).collect();
        shell(&format!("! ls {STATE}/*/*.damaged && rm -rf {STATE}"));
        OnDisk { policy, banned, customers_packets: usage.of("Ann").up.packets() }
    }
}
