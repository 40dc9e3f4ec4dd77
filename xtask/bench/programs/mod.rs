//! Real servers and real clients under a forged flood.

mod dns;
mod site;
mod web;

pub fn run() {
    dns::run();
    web::run();
}
