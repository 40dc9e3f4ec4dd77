//! The bytes of a capture, gzipped or not.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;

use crate::problem::Problem;

const GZIP: &[u8] = b"\x1f\x8b";
const OTHER_PACKINGS: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"\xfd7zX", "xzcat"),
    (b"BZh", "bzcat"),
    (b"\x04\x22\x4d\x18", "lz4cat"),
];

/// How far past a fault to look for gzip's checksum. More would only delay the refusal.
const LONGEST_SEARCH: u64 = 64 << 20;

/// Ends early where its input fails, and keeps the reason, which a parser would bury.
pub struct Unpacked<'a> {
    bytes: Box<dyn Read + 'a>,
    is_gzip: bool,
    failure: Option<io::Error>,
    pub has_ended: bool,
}

/// The first four bytes of `input`, and all of it.
pub fn peek<R: Read>(mut input: R) -> Result<(Vec<u8>, impl Read), Problem> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic).map_err(|error| unreadable(&error))?;
    Ok((magic.clone(), io::Cursor::new(magic).chain(input)))
}

impl<'a> Unpacked<'a> {
    pub fn new(input: impl Read + 'a) -> Result<Self> {
        let (magic, input) = peek(input)?;
        if let Some((_, tool)) = OTHER_PACKINGS.iter().find(|(start, _)| magic.starts_with(start)) {
            bail!(Problem::new(
                "the capture is compressed, and not with gzip",
                format!("unpack it on the way: {tool} FILE | limiter replay - ..."),
            ));
        }
        let is_gzip = magic.starts_with(GZIP);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        Ok(Self { bytes, is_gzip, failure: None, has_ended: false })
    }

    /// Whether gzip's stream stopped short of its end. Any other failure is an error.
    ///
    /// Damage can unpack to nonsense long before the checksum shows it, so this reads on.
    pub fn finish(mut self) -> Result<bool, Problem> {
        if self.is_gzip {
            // A failure is kept in `self`.
            let _ = io::copy(&mut self.by_ref().take(LONGEST_SEARCH), &mut io::sink());
        }
        match self.failure {
            None => Ok(false),
            Some(error) if !self.is_gzip || error.raw_os_error().is_some() => {
                Err(unreadable(&error))
            }
            Some(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
            Some(error) => Err(Problem::new(
                format!("the gzip file is damaged: {error}"),
                "copy it again, or replay what can be saved: zcat FILE | limiter replay - ...",
            )),
        }
    }
}

impl Read for Unpacked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            match self.bytes.read(buffer) {
                Ok(0) => self.has_ended = true,
                Ok(length) => return Ok(length),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => (self.failure, self.has_ended) = (Some(error), true),
            }
        }
        Ok(0)
    }
}

fn unreadable(error: &io::Error) -> Problem {
    Problem::new(format!("cannot read the capture: {error}"), "check the file, or copy it again")
}
