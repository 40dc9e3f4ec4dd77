//! What a link adds to each IP packet.

use limiter_common::layout::queueing::Framing;

use super::{Invalid, Policy, keyword::keywords};
use crate::problem::Problem;

/// In bytes. No link adds more.
const MOST: u16 = 256;

keywords!(Cells, "a kind of cells", {
    #[default]
    None = "none",
    /// 48 bytes in each cell of 53, as in ADSL
    Atm = "atm",
    /// 64 bytes in 65, as in VDSL2
    Ptm = "ptm",
});

impl<L> Policy<L> {
    pub fn framing(&self) -> Framing {
        if (self.overhead, self.mpu, self.cells) == (None, None, None) {
            return Framing::default();
        }
        let (cell_payload, cell_size) = match self.cells.unwrap_or_default() {
            Cells::None => (1, 1),
            Cells::Atm => (48, 53),
            Cells::Ptm => (64, 65),
        };
        Framing {
            overhead: self.overhead.unwrap_or(0).into(),
            mpu: self.mpu.unwrap_or(0).into(),
            cell_payload,
            cell_size,
            pads_cells: (self.cells == Some(Cells::Atm)).into(),
            is_counted: 1,
        }
    }

    /// As in `34 bytes a packet, in atm cells`. Nothing, if only IP packets are counted.
    pub fn framing_in_words(&self) -> Option<String> {
        (self.framing().is_counted != 0).then(|| {
            let mpu = self.mpu.map(|mpu| format!(", and at least {mpu} in all"));
            let cells = self
                .cells
                .filter(|cells| *cells != Cells::None)
                .map(|kind| format!(", in {kind} cells"));
            format!(
                "{} bytes a packet{}{}",
                self.overhead.unwrap_or(0),
                mpu.unwrap_or_default(),
                cells.unwrap_or_default()
            )
        })
    }

    pub(super) fn check_framing(&self) -> Result<(), Invalid> {
        let given = [("overhead", self.overhead), ("mpu", self.mpu)];
        given.into_iter().find(|(_, bytes)| *bytes > Some(MOST)).map_or(Ok(()), |(key, _)| {
            let problem = Problem::new(
                "this is more than any link adds",
                format!("choose at most {MOST} bytes"),
            );
            Err(Invalid::at(key, problem))
        })
    }
}
