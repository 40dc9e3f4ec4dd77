//! From a file or a stream to the text of a list.

use std::{fs::File, io::Read, path::Path};

use flate2::read::MultiGzDecoder;

use crate::{problem::Problem, quote::shown};

/// Room for what `status --config` prints of the largest lists.
const MAX_FILE_SIZE: u64 = 256 << 20;

const GZIP: &[u8] = b"\x1f\x8b";
/// Zip, which is also what a spreadsheet's own format is, then xz, Zstandard and 7-Zip.
const ARCHIVES: [&[u8]; 4] = [b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"];

pub fn bytes_of_file(path: &Path) -> Result<Vec<u8>, Problem> {
    unpack(&shown(path), open(path)?)
}

pub fn unpack(name: &str, input: impl Read) -> Result<Vec<u8>, Problem> {
    let mut bytes = read_bytes(name, input)?;
    if bytes.starts_with(GZIP) {
        bytes = gunzip(name, &bytes)?;
    }
    let is_tar = bytes
        .get(257..)
        .is_some_and(|header| header.starts_with(b"ustar") && bytes[..257].contains(&0));
    if is_tar || ARCHIVES.iter().any(|magic| bytes.starts_with(magic)) {
        return Err(Problem::new(
            format!("{name} is an archive or a workbook, and only gzip is unpacked"),
            "unpack it, or save it as CSV",
        ));
    }
    Ok(bytes)
}

/// Every line of the result ends in a line feed alone.
pub fn decode(name: &str, bytes: Vec<u8>) -> Result<String, Problem> {
    let text = to_text(&bytes);
    drop(bytes);
    if text.bytes().take(4096).any(|byte| byte == 0) {
        return Err(Problem::new(
            format!("{name} is neither text nor a whole MaxMind database"),
            "download it again, or save it as UTF-8",
        ));
    }
    // A lone carriage return ends a line too, or a comment would swallow the rest of the file.
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

fn gunzip(name: &str, packed: &[u8]) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(packed).take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes).map_err(
        |error| {
            Problem::new(format!("{name} is cut short or damaged: {error}"), "download it again")
        },
    )?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        let cause = format!("{name} unpacks to more than {} MiB", MAX_FILE_SIZE >> 20);
        return Err(Problem::new(cause, "check that it is the right file"));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String, Problem> {
    Ok(to_text(&read_bytes(&shown(path), open(path)?)?))
}

fn open(path: &Path) -> Result<File, Problem> {
    File::open(path).map_err(|error| cannot_read(&shown(path), &error))
}

fn read_bytes(name: &str, input: impl Read) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    input
        .take(MAX_FILE_SIZE + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| cannot_read(name, &error))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        let cause = format!("{name} is larger than {} MiB", MAX_FILE_SIZE >> 20);
        return Err(Problem::new(cause, "check that it is the right file"));
    }
    Ok(bytes)
}

/// Honours a byte-order mark. Bytes that are not UTF-8, as in a comment in Latin-1, become U+FFFD.
fn to_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

fn cannot_read(name: &str, error: &std::io::Error) -> Problem {
    Problem::new(format!("cannot read {name}: {error}"), "check the path and its permissions")
}
