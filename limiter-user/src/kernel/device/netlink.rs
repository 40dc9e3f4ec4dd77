//! Blocking netlink requests.
//!
//! Each request opens its own socket, so it acts in the calling thread's network namespace.
//! A refusal by the kernel is an [`io::Error`] with the kernel's errno.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP,
    NLM_F_EXCL, NLM_F_REQUEST, NLMSG_ALIGNTO, NetlinkBuffer, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable, NlasIterator, parse_u16,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{
    Socket,
    protocols::{NETLINK_GENERIC, NETLINK_NETFILTER, NETLINK_ROUTE},
};

/// The kernel puts at most 32 KiB of a dump into one datagram.
const RECEIVE_BUFFER: usize = 64 * 1024;

/// Hands over the replies one at a time, as a routing table may hold a million.
pub fn dump(request: RouteNetlinkMessage, on_reply: impl FnMut(RouteNetlinkMessage)) -> Result<()> {
    exchange(NETLINK_ROUTE, request, NLM_F_DUMP, on_reply)
}

/// Hands over the encoded attributes of each of netfilter's objects, of every address family.
pub fn dump_netfilter(message_type: u16, mut on_reply: impl FnMut(&[u8])) -> Result<()> {
    // Its header is as long as the generic one, and starts with the address family.
    let command = libc::AF_UNSPEC as u8;
    let request = GenericMessage { family: message_type, command, attributes: Vec::new() };
    exchange(NETLINK_NETFILTER, request, NLM_F_DUMP, |reply| on_reply(&reply.attributes))
}

/// Fails if the object exists.
pub fn create(request: RouteNetlinkMessage) -> Result<()> {
    exchange(NETLINK_ROUTE, request, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, drop)
}

pub fn create_or_change(request: RouteNetlinkMessage) -> Result<()> {
    exchange(NETLINK_ROUTE, request, NLM_F_ACK | NLM_F_CREATE, drop)
}

/// Changes or removes an object that exists.
pub fn change(request: RouteNetlinkMessage) -> Result<()> {
    exchange(NETLINK_ROUTE, request, NLM_F_ACK, drop)
}

/// Asks a generic netlink family about one object, and returns the reply's encoded attributes.
pub fn query(family: &str, command: u8, object: DefaultNla) -> Result<Vec<u8>> {
    let name = DefaultNla::new(libc::CTRL_ATTR_FAMILY_NAME as u16, format!("{family}\0").into());
    let details = query_by_id(libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8, name)?;
    let id = attribute(&details, libc::CTRL_ATTR_FAMILY_ID as u16)
        .with_context(|| format!("the netlink family {family} has no id"))?;
    query_by_id(parse_u16(id)?, command, object)
}

/// The value of each attribute of one kind.
pub fn attributes(encoded: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let wanted = NlasIterator::new(encoded).flatten().filter(move |nla| nla.kind() == kind);
    // Not `NlaBuffer::value`, whose result cannot outlive the `NlaBuffer`.
    wanted.map(|nla| &nla.into_inner()[NLA_HEADER_SIZE..nla.length().into()])
}

pub fn attribute(encoded: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(encoded, kind).next()
}

pub fn encode(value: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}

fn query_by_id(family: u16, command: u8, object: DefaultNla) -> Result<Vec<u8>> {
    let request = GenericMessage { family, command, attributes: encode(&object) };
    let mut found = None;
    exchange(NETLINK_GENERIC, request, NLM_F_ACK, |reply| found = Some(reply.attributes))?;
    found.context("the kernel's netlink reply is empty")
}

/// Sends a request and reads up to its acknowledgement, or the end of its dump.
fn exchange<M: NetlinkSerializable + NetlinkDeserializable>(
    protocol: isize,
    request: M,
    flags: u16,
    mut on_reply: impl FnMut(M),
) -> Result<()> {
    let mut request =
        NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let socket = Socket::new(protocol)?;
    socket.send(&encode(&request), 0)?;

    let mut datagram = Vec::with_capacity(RECEIVE_BUFFER);
    loop {
        datagram.clear();
        let length = socket.recv(&mut datagram, libc::MSG_TRUNC)?;
        ensure!(length == datagram.len(), "a netlink reply of {length} bytes is too long");
        let mut unread = datagram.as_slice();
        while !unread.is_empty() {
            let length = NetlinkBuffer::new_checked(unread)?.length() as usize;
            match NetlinkMessage::deserialize(&unread[..length]).map(|reply| reply.payload) {
                Ok(NetlinkPayload::InnerMessage(reply)) => on_reply(reply),
                Ok(NetlinkPayload::Error(error)) if error.code.is_some() => bail!(error.to_io()),
                Ok(NetlinkPayload::Done(done)) if done.code < 0 => {
                    bail!(io::Error::from_raw_os_error(-done.code))
                }
                Ok(NetlinkPayload::Error(_) | NetlinkPayload::Done(_)) => return Ok(()),
                // One exotic device or qdisc that cannot be decoded must not hide the others.
                _ => {}
            }
            unread = unread.get(length.next_multiple_of(NLMSG_ALIGNTO.into())..).unwrap_or(&[]);
        }
    }
}

/// A message of any generic netlink family.
struct GenericMessage {
    family: u16,
    command: u8,
    attributes: Vec<u8>,
}

impl NetlinkSerializable for GenericMessage {
    fn message_type(&self) -> u16 {
        self.family
    }

    fn buffer_len(&self) -> usize {
        size_of::<libc::genlmsghdr>() + self.attributes.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        const VERSION: u8 = 1;
        buffer.copy_from_slice(&[&[self.command, VERSION, 0, 0], &self.attributes[..]].concat());
    }
}

impl NetlinkDeserializable for GenericMessage {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let [command, _version, _, _, attributes @ ..] = payload else {
            return Err("the generic netlink header is cut short".into());
        };
        Ok(Self { family: header.message_type, command: *command, attributes: attributes.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::device::{Interface, tc};

    #[tokio::test]
    async fn a_request_works_inside_a_runtime() {
        assert!(Interface::named("lo").unwrap().is_loopback());
    }

    #[test]
    fn a_refusal_carries_the_kernels_errno() {
        let error = query("nlctrl", u8::MAX, DefaultNla::new(1, vec![0; 2])).unwrap_err();
        assert_eq!(tc::errno(&error), Some(libc::EOPNOTSUPP));
    }
}
