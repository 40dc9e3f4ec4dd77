//! The earlier releases, as `cargo xtask` builds them from the history.

use aya::{
    maps::MapData,
    programs::{Xdp, loaded_programs},
};
use aya_obj::programs::XdpAttachType;
use limiter_user::policy::Policy;

use crate::server::{Server, built, shell};

/// Runs the binary of 7c2959b, which must succeed, and gives what it printed.
pub fn previous(arguments: &str) -> String {
    shell(&format!("{} {arguments}", built("limiter-previous").display()))
}

/// The same for 1f3b79a.
pub fn of_format_4(arguments: &str) -> String {
    shell(&format!("{} {arguments}", built("limiter-1f3b79a").display()))
}

/// 7c2959b's XDP program for a policy, loaded as its own `attach` loads it. The program keeps its maps.
pub fn program(policy: &Policy, max_sources: u32) -> Xdp {
    load(previous, policy, max_sources).program
}

/// An earlier release's program on the interface, with the maps that lead from it to its policy.
pub struct Root {
    pub program: Xdp,
    _maps: Vec<MapData>,
}

/// That of 1f3b79a.
pub fn root(policy: &Policy, max_sources: u32) -> Root {
    load(of_format_4, policy, max_sources)
}

fn load(release: fn(&str) -> String, policy: &Policy, max_sources: u32) -> Root {
    let attach = || {
        let server = Server::start();
        let mut text = Vec::new();
        policy.export(&mut text).unwrap();
        let file = server.file("policy.toml", str::from_utf8(&text).unwrap());
        release(&format!("attach eth0 --config {file} --max-sources {max_sources}"));
        let status: serde_json::Value =
            serde_json::from_str(&release("status eth0 --json")).unwrap();
        let info =
            loaded_programs().flatten().find(|info| status["program_id"] == info.id()).unwrap();
        let maps = info.map_ids().unwrap().into_iter().flatten();
        Root {
            _maps: maps.map(|id| MapData::from_id(id).unwrap()).collect(),
            program: Xdp::from_program_info(info, "limiter".into(), XdpAttachType::Interface)
                .unwrap(),
        }
    };
    // A server moves its thread into namespaces.
    std::thread::scope(|scope| scope.spawn(attach).join().unwrap())
}
