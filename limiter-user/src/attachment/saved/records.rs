//! A file that shows whether it is whole: a heading with its kind, its version and its number of
//! records, and then one record a line, as a CRC-32 and JSON. More records may be appended.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::attachment::pins::if_present;

const VERSION: u32 = 1;

pub struct RecordFile {
    pub path: PathBuf,
    kind: &'static str,
}

pub struct Contents<T> {
    pub records: Vec<T>,
    /// Why some are missing.
    pub flaw: Option<String>,
}

impl RecordFile {
    pub fn new(dir: &Path, name: &str, kind: &'static str) -> Self {
        Self { path: dir.join(name), kind }
    }

    /// Replaces the file in one step. Only one command at a time may write it.
    pub fn replace(&self, records: &[impl Serialize]) -> io::Result<()> {
        let new = self.path.with_extension("new");
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
        let mut out = BufWriter::new(file);
        let written = writeln!(out, "limiter {} {VERSION} {}", self.kind, records.len())
            .and_then(|()| records.iter().try_for_each(|record| out.write_all(&line(record)?)))
            .and_then(|()| out.into_inner()?.sync_all())
            .and_then(|()| fs::rename(&new, &self.path));
        // On a full disk, half a file would keep the room that the next try needs.
        written.inspect_err(|_| drop(fs::remove_file(&new)))?;
        File::open(self.path.with_file_name("."))?.sync_all()
    }

    pub fn append(&self, record: &impl Serialize) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        let length = file.metadata()?.len();
        // On a full disk, half a line would keep the room that the next try needs.
        file.write_all(&line(record)?).inspect_err(|_| drop(file.set_len(length)))?;
        file.sync_data()
    }

    /// Zero if there is no file.
    pub fn length(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |metadata| metadata.len())
    }

    /// Gives every record that is whole, up to `most`. A file that is absent has none.
    pub fn read<T: DeserializeOwned>(&self, most: usize) -> Contents<T> {
        let mut records = Vec::new();
        let flaw =
            self.read_into(&mut records, most).unwrap_or_else(|error| Some(error.to_string()));
        Contents { records, flaw }
    }

    /// Gives a file that has a flaw a second name, which outlasts its being replaced.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = self.path.with_extension("damaged");
        if_present(fs::remove_file(&aside))?;
        fs::hard_link(&self.path, &aside).map(|()| aside)
    }

    fn read_into<T: DeserializeOwned>(
        &self,
        records: &mut Vec<T>,
        most: usize,
    ) -> io::Result<Option<String>> {
        let Some(file) = if_present(File::open(&self.path))? else { return Ok(None) };
        let (mut file, mut line) = (BufReader::new(file), Vec::new());
        file.read_until(b'\n', &mut line)?;
        let expected = match self.heading(&line) {
            Some((VERSION, count)) => count.min(most),
            Some((version, _)) => {
                return Ok(Some(format!("a newer limiter wrote version {version}")));
            }
            None => return Ok(Some("its first line is damaged".into())),
        };
        let mut flaw = None;
        for number in (2usize..).take(most) {
            line.clear();
            file.read_until(b'\n', &mut line)?;
            // A power cut can tear an append, whose command then never reported success.
            let Some(line) = line.strip_suffix(b"\n") else { break };
            match record(line) {
                Some(record) => records.push(record),
                None => flaw = flaw.or(Some(format!("line {number} is damaged"))),
            }
        }
        Ok(flaw.or((records.len() < expected).then(|| "it is cut short".into())))
    }

    /// The version, and how many records the file had when it was made.
    fn heading(&self, line: &[u8]) -> Option<(u32, usize)> {
        let numbers =
            str::from_utf8(line).ok()?.strip_prefix(&format!("limiter {} ", self.kind))?;
        let (version, count) = numbers.trim_end().split_once(' ')?;
        Some((version.parse().ok()?, count.parse().ok()?))
    }
}

fn line(record: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_string(record)?;
    Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into())
}

fn record<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (sum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
    let is_whole = u32::from_str_radix(sum, 16) == Ok(crc32fast::hash(json.as_bytes()));
    is_whole.then(|| serde_json::from_str(json).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "limiter bans 1 2\n83dcefb7 1\n1ad5be0d 2\n6dd28e9b 3\n";

    fn read(text: &[u8]) -> (Vec<u32>, Option<String>) {
        let dir = tempfile::tempdir().unwrap();
        let file = RecordFile::new(dir.path(), "bans", "bans");
        fs::write(&file.path, text).unwrap();
        let Contents { records, flaw } = file.read(usize::MAX);
        (records, flaw)
    }

    #[test]
    fn version_1_never_changes() {
        let dir = tempfile::tempdir().unwrap();
        let file = RecordFile::new(dir.path(), "bans", "bans");
        file.replace(&[1, 2]).and_then(|()| file.append(&3)).unwrap();
        assert_eq!(fs::read_to_string(&file.path).unwrap(), WHOLE);
        assert_eq!(read(WHOLE.as_bytes()), (vec![1, 2, 3], None));
    }

    #[test]
    fn a_cut_is_a_flaw_unless_it_only_tears_an_append() {
        let made = WHOLE.find("6dd2").unwrap();
        for length in 0..WHOLE.len() {
            let (records, flaw) = read(&WHOLE.as_bytes()[..length]);
            assert!([1, 2].starts_with(&records));
            assert_eq!(flaw.is_some(), length < made, "{length}");
        }
    }

    #[test]
    fn a_damaged_record_costs_no_other() {
        let damaged = WHOLE.replace("0d 2", "0d 7");
        assert_eq!(read(damaged.as_bytes()), (vec![1, 3], Some("line 3 is damaged".into())));
    }

    #[test]
    fn a_later_version_is_not_guessed_at() {
        let (records, flaw) = read(WHOLE.replace("bans 1", "bans 2").as_bytes());
        assert!(records.is_empty() && flaw.unwrap().contains("newer"));
    }
}
