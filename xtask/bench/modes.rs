//! What `--mode tc` costs beside native XDP, on real traffic over veth.

use limiter_tests::frames::udp;
use limiter_user::kernel::Mode;

use crate::{
    HEADINGS, SENDING,
    rig::Rig,
    veth::{self, measure, scattered},
};

pub fn run() {
    let columns = SENDING.map(|sending| {
        measure([Mode::Tc, Mode::Native].map(Rig::attached), sending, |number| {
            udp(scattered(number))
        })
    });
    veth::print("One plain limit", &HEADINGS, ["tc", "native"], &columns);
}
