//! The BPF calls that aya does not offer.

use std::{
    ffi::CString,
    io, mem,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya_obj::generated::{
    BPF_F_MMAPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_link_info, bpf_link_type, bpf_map_type,
};

/// A pinned XDP or tcx link, opened.
pub struct RawLink(OwnedFd);

pub struct LinkFacts {
    pub program_id: u32,
    /// Zero once the link is detached or its device is deleted.
    pub device: u32,
    pub is_tcx: bool,
}

impl LinkFacts {
    pub fn has_device(&self) -> bool {
        self.device != 0
    }
}

impl RawLink {
    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        let fd = bpf(bpf_cmd::BPF_OBJ_GET, |attr| {
            attr.__bindgen_anon_4.pathname = path.as_ptr() as u64
        })?;
        // SAFETY: the call returned a new descriptor that nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn facts(&self) -> io::Result<LinkFacts> {
        // SAFETY: the structure holds only integers.
        let mut info: bpf_link_info = unsafe { mem::zeroed() };
        let address = &raw mut info as u64;
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            attr.info.bpf_fd = self.0.as_raw_fd() as u32;
            attr.info.info_len = size_of::<bpf_link_info>() as u32;
            attr.info.info = address;
        })?;
        // SAFETY: every member of the union holds only integers. That of tcx starts the same way.
        let device = unsafe { info.__bindgen_anon_1.xdp.ifindex };
        let is_tcx = info.type_ == bpf_link_type::BPF_LINK_TYPE_TCX as u32;
        Ok(LinkFacts { program_id: info.prog_id, device, is_tcx })
    }

    /// Detaches now. Removing the pin alone would do it some time later.
    pub fn detach(&self) -> io::Result<()> {
        let fd = self.0.as_raw_fd() as u32;
        bpf(bpf_cmd::BPF_LINK_DETACH, |attr| attr.link_detach.link_fd = fd).map(drop)
    }
}

/// The ids of a device's tcx programs, in the order in which they run. It needs `CAP_NET_ADMIN`,
/// and fails with `EINVAL` on a kernel without tcx.
pub fn tcx_programs(device: u32, hook: bpf_attach_type) -> io::Result<Vec<u32>> {
    // The kernel's BPF_MPROG_MAX.
    let mut ids = vec![0u32; 64];
    bpf(bpf_cmd::BPF_PROG_QUERY, |attr| {
        attr.query.__bindgen_anon_1.target_ifindex = device;
        attr.query.attach_type = hook as u32;
        attr.query.prog_ids = ids.as_mut_ptr() as u64;
        attr.query.__bindgen_anon_2.count = ids.len() as u32;
    })?;
    ids.retain(|id| *id != 0);
    Ok(ids)
}

pub fn create_mappable_array(name: &str, entry_size: usize, entries: u32) -> io::Result<OwnedFd> {
    let fd = bpf(bpf_cmd::BPF_MAP_CREATE, |attr| {
        // SAFETY: every member of the union holds only integers.
        let map = unsafe { &mut attr.__bindgen_anon_1 };
        map.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
        map.map_flags = BPF_F_MMAPABLE;
        map.key_size = 4;
        map.value_size = entry_size as u32;
        map.max_entries = entries;
        map.map_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    })?;
    // SAFETY: the call returned a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Has the kernel refuse every later write to a map from userspace.
pub fn freeze(map: BorrowedFd) -> io::Result<()> {
    bpf(bpf_cmd::BPF_MAP_FREEZE, |attr| attr.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32)
        .map(drop)
}

pub(super) fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    bpf_with_reply(command, fill).1
}

/// Also gives the arguments as the kernel left them.
pub(super) fn bpf_with_reply(
    command: bpf_cmd,
    fill: impl FnOnce(&mut bpf_attr),
) -> (bpf_attr, io::Result<i32>) {
    // SAFETY: the union holds only integers, and the kernel wants its unused bytes zero.
    let mut attr: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attr);
    // SAFETY: `attr` has the size given, and the callers keep alive whatever it points to.
    let result = match unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size_of::<bpf_attr>())
    } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    };
    (attr, result)
}
