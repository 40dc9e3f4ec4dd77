//! The records of floods: for each, a file with its number as its name, and a capture beside it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    StateDir,
    records::{RecordFile, if_present},
};

const DIRECTORY: &str = "floods";

/// For all the interfaces under one directory.
pub const MOST_FLOOD_BYTES: u64 = 100 << 20;

/// What a filesystem takes for a file, however small.
const BLOCK: u64 = 4096;

impl StateDir {
    fn flood_file(&self, id: u64) -> RecordFile {
        self.file(&format!("{DIRECTORY}/{id}"), "flood")
    }

    /// In rising order.
    pub fn flood_ids(&self) -> io::Result<Vec<u64>> {
        let names = files_in(&self.path.join(DIRECTORY))?.into_iter().map(|file| file.file_name());
        let mut ids: Vec<u64> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Nothing for one that is gone or damaged.
    pub fn read_flood<T: DeserializeOwned>(&self, id: u64) -> io::Result<Option<T>> {
        self.flood_file(id).first()
    }

    pub fn write_flood(&self, id: u64, record: &impl Serialize) -> io::Result<()> {
        self.flood_file(id).replace(&[record]).map(drop)
    }

    /// Gives its path.
    pub fn write_capture(&self, id: u64, pcap: &[u8]) -> io::Result<PathBuf> {
        let file = self.file(&format!("{DIRECTORY}/{id}.pcap"), "capture");
        file.write(pcap).map(|()| file.path)
    }

    /// Removes the oldest records, of any interface, until `wanted` more bytes would fit in `room`.
    pub fn make_room_for_floods(&self, wanted: u64, room: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for interface in self.path.parent().map(files_in).transpose()?.unwrap_or_default() {
            for file in files_in(&interface.path().join(DIRECTORY)).unwrap_or_default() {
                let Some(facts) = if_present(file.metadata())? else { continue };
                files.push((facts.modified()?, file.path(), facts.len().next_multiple_of(BLOCK)));
            }
        }
        files.sort_unstable();
        let mut taken: u64 = files.iter().map(|(.., bytes)| bytes).sum();
        for (_, path, bytes) in files {
            if taken + wanted <= room {
                break;
            }
            // Neither of a flood's two files is of use without the other.
            for path in [path.with_extension(""), path.with_extension("pcap"), path] {
                if_present(fs::remove_file(path))?;
            }
            taken -= bytes;
        }
        Ok(())
    }
}

fn files_in(dir: &Path) -> io::Result<Vec<fs::DirEntry>> {
    if_present(fs::read_dir(dir))?.into_iter().flatten().collect()
}

#[test]
fn the_oldest_records_of_any_interface_go_first() {
    let parent = tempfile::tempdir().unwrap();
    let [first, second] = ["eth0", "eth1"].map(|name| StateDir::new(parent.path(), name).unwrap());
    for (id, dir) in (1..).zip([&first, &second, &first, &second]) {
        dir.write_flood(id, &id).unwrap();
        let capture = dir.write_capture(id, &[0; 3 * BLOCK as usize]).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(id);
        for path in [capture.with_extension(""), capture] {
            fs::File::open(path).unwrap().set_modified(time).unwrap();
        }
    }
    first.make_room_for_floods(BLOCK, 10 * BLOCK).unwrap();
    assert_eq!([&first, &second].map(|dir| dir.flood_ids().unwrap()), [[3], [4]]);
    assert_eq!(files_in(&first.path.join(DIRECTORY)).unwrap().len(), 2);
}
