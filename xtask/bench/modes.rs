//! What `--mode tc` costs beside native XDP, on real traffic over veth.

use limiter_tests::frames::{self, v4};
use limiter_user::kernel::Mode;

use crate::{netfilter::measure, print_table, ratio, rig::Rig, rows, subject::Subject};

pub fn run() {
    let [native, tc] = rows(|sending| {
        let pairs = [Mode::Native, Mode::Tc]
            .map(|mode| [Rig::attached(mode), Rig::xdp(Subject::only_drop())]);
        measure(pairs, sending, |source| frames::udp(v4(source)))
    });
    print_table(
        "Nanoseconds per packet in limiter's programs, above one that only drops",
        &[("Native", native, 0), ("tc", tc, 0), ("tc / native", ratio(tc, native), 1)],
    );
}
