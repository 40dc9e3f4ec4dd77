//! A policy with one customer, and what that customer has used.

use limiter_tests::{
    frames::v4,
    server::{json, packets},
};

use super::system::{System, policy};

/// Writes a customers file with one row, and gives a policy of five packets a source that names it.
pub fn policy_with_customer(system: &System, interface: &str, source: u32) -> String {
    let rows = format!("name,addresses,down,up\nFlat 1,{},100mbit,20mbit\n", v4(source));
    system.write(&format!("/etc/limiter/{interface}.csv"), &rows);
    format!("customers = '{interface}.csv'\n{}", policy(5))
}

/// The customer's packets that have been passed and dropped on their way up.
pub fn uploaded(interface: &str) -> (u64, u64) {
    packets(&json(&format!("usage {interface}"))["customers"][0]["up"])
}
