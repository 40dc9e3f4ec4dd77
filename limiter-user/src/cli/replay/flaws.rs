//! What `replay` says of the capture itself.

use std::io::{self, Write};

use serde::Serialize;

use crate::{
    cli::text,
    replay::{Ending, Summary, USUAL_MTU, Undecided},
};

#[derive(Serialize)]
pub struct Flaws {
    seconds: f64,
    cut_off: bool,
    copies: u64,
    merged_frames: u64,
    download_packets: u64,
}

impl Flaws {
    pub fn of(capture: &Summary) -> Self {
        Self {
            seconds: capture.duration.as_secs_f64(),
            cut_off: capture.ending != Ending::Whole,
            copies: capture.copies,
            merged_frames: capture.merged.frames,
            download_packets: capture.downloads.packets,
        }
    }
}

pub fn extent(capture: &Summary) -> String {
    let packets = text::count_of(capture.packets, "packet");
    format!("{packets} over {:.3} s", capture.duration.as_secs_f64())
}

pub fn print_undecided(out: &mut dyn Write, undecided: &[Undecided]) -> io::Result<()> {
    for Undecided { rule, packets } in undecided {
        writeln!(
            out,
            "Not judged, and left out below: {} under the rule {rule}.",
            text::count_of(*packets, "packet")
        )?;
    }
    if !undecided.is_empty() {
        writeln!(
            out,
            "A capture shows neither what is established nor a payload past its snap length."
        )?;
    }
    Ok(())
}

pub fn warn_of_flaws(capture: &Summary) {
    let packets = text::count(capture.packets);
    match capture.ending {
        Ending::Whole => {}
        Ending::CutInPacket => text::warn(format_args!(
            "the capture is cut off in the middle of a packet; these results are for the {packets} before it"
        )),
        Ending::CutInGzip => text::warn(format_args!(
            "the gzip file is cut off, so its checksum is missing; these results are for the {} before the cut",
            text::count_of(capture.packets, "packet")
        )),
    }
    if capture.out_of_order > 0 {
        text::warn(format_args!(
            "{} timestamps step backwards, and each is taken as the latest one before it",
            text::count(capture.out_of_order)
        ));
    }
    if capture.downloads.packets > 0 {
        text::note(format_args!(
            "{} of this host's own downloads meet no limit, as --allow-replies spares them",
            text::count_of(capture.downloads.packets, "packet")
        ));
    }
    if capture.copies > 0 {
        text::note(format_args!(
            "left out {} that another device had already seen, so that each packet counts once",
            text::count_of(capture.copies, "frame")
        ));
    }
    if capture.suspected_copies > 0 {
        text::warn(format_args!(
            "{} may be counted twice: the same bytes came just before, and this capture does not name devices; capture on one interface, or with -y LINUX_SLL2",
            text::count_of(capture.suspected_copies, "packet")
        ));
    }
    let merged = capture.merged;
    if merged.frames > 0 {
        text::note(format_args!(
            "the capturing host merged {} into {}; they are counted as they were on the wire",
            text::count_of(merged.packets, "packet"),
            text::count_of(merged.frames, "frame"),
        ));
    }
    if merged.assumed > 0 {
        text::warn(format_args!(
            "cut {} into packets by assuming an MTU of {USUAL_MTU}; if the link has another, give it with --mtu",
            text::count_of(merged.assumed, "merged frame")
        ));
    }
    if merged.taken_as_jumbo > 0 {
        text::note(format_args!(
            "left {} of over {USUAL_MTU} bytes whole; if the link has no jumbo frames, add --mtu {USUAL_MTU}",
            text::count_of(merged.taken_as_jumbo, "frame")
        ));
    }
}
