//! The qdiscs and filters that limiter uses, over route netlink.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use aya::programs::SchedClassifier;
use netlink_packet_core::DefaultNla;
use netlink_packet_route::{
    RouteNetlinkMessage,
    tc::{
        TcAction, TcActionAttribute, TcActionMirror, TcActionMirrorOption, TcActionOption,
        TcActionType, TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcMirror,
        TcMirrorActionType, TcOption,
    },
};

use super::{Interface, netlink};
use crate::policy::Direction;

/// Ahead of everybody else's, as a filter that accepts a packet hides it from later ones.
const PRIORITY: u32 = 1;

const TCA_BPF_ACT: u16 = 1;
const TCA_FQ_PLIMIT: u16 = 1;
const TCA_FQ_FLOW_PLIMIT: u16 = 2;
const TCA_FQ_RATE_ENABLE: u16 = 5;
const TCA_FQ_ORPHAN_MASK: u16 = 10;

/// The numbers are the filters' handles. A new filter goes before others of its priority.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Selector = 0x11_317e01,
    Dispatcher = 0x11_317e02,
}

/// The kind of the qdisc that holds a device's filters, if it has one.
pub fn filter_qdisc(device: u32) -> Result<Option<String>> {
    qdisc_kind(device, TcHandle::CLSACT)
}

fn root_qdisc(device: u32) -> Result<Option<String>> {
    qdisc_kind(device, TcHandle::ROOT)
}

fn qdisc_kind(device: u32, parent: TcHandle) -> Result<Option<String>> {
    Ok(qdisc(device, parent)?.and_then(kind_of))
}

fn kind_of(qdisc: TcMessage) -> Option<String> {
    let kind = |attribute| if let TcAttribute::Kind(kind) = attribute { Some(kind) } else { None };
    qdisc.attributes.into_iter().find_map(kind)
}

pub fn add_clsact(device: u32) -> Result<()> {
    netlink::create_or_change(RouteNetlinkMessage::NewQueueDiscipline(clsact(device)))
}

pub fn remove_clsact(device: u32) -> Result<()> {
    netlink::change(RouteNetlinkMessage::DelQueueDiscipline(clsact(device)))
}

/// Gives each transmit queue an `fq`, or resizes them. They only keep each packet until its time.
pub fn set_fqs(device: &Interface, length: u32) -> Result<()> {
    const ROOT: u16 = 1;
    let handle = |major: u16| u32::from(major) << 16;
    let root = root_qdisc(device.index)?;
    // An earlier release has one `fq` at the root, with packets in it.
    if device.transmit_queues == 1 || root.as_deref() == Some("fq") {
        return set_fq(message(device.index, TcHandle::ROOT, handle(ROOT), "fq"), length);
    }
    if root.as_deref() != Some("mq") {
        let mq = message(device.index, TcHandle::ROOT, handle(ROOT), "mq");
        netlink::create_or_change(RouteNetlinkMessage::NewQueueDiscipline(mq))?;
    }
    (1..=device.transmit_queues as u16).try_for_each(|minor| {
        set_fq(
            message(device.index, TcHandle { major: ROOT, minor }, handle(ROOT + minor), "fq"),
            length,
        )
    })
}

/// Whether every packet that the device sends goes through one.
pub fn has_fqs(device: &Interface) -> Result<bool> {
    let mut kinds = qdiscs(device.index)?.into_iter().map(kind_of).peekable();
    let is_own = |kind: Option<String>| matches!(kind.as_deref(), Some("fq" | "mq" | "clsact"));
    Ok(kinds.peek().is_some() && kinds.all(is_own) && root_qdisc(device.index)?.is_some())
}

fn set_fq(mut fq: TcMessage, length: u32) -> Result<()> {
    let options = [
        (TCA_FQ_PLIMIT, length),
        (TCA_FQ_FLOW_PLIMIT, length),
        (TCA_FQ_RATE_ENABLE, 0),
        (TCA_FQ_ORPHAN_MASK, 0xffff),
    ];
    let options = options
        .map(|(kind, value)| TcOption::Other(DefaultNla::new(kind, value.to_ne_bytes().into())));
    fq.attributes.push(TcAttribute::Options(options.into()));
    netlink::create_or_change(RouteNetlinkMessage::NewQueueDiscipline(fq))
}

/// The packets in the root qdisc, and those that it has dropped.
pub fn backlog_and_drops(device: u32) -> Result<Option<(u32, u32)>> {
    let mut attributes =
        qdisc(device, TcHandle::ROOT)?.into_iter().flat_map(|qdisc| qdisc.attributes);
    Ok(attributes.find_map(|attribute| {
        if let TcAttribute::Stats(stats) = attribute {
            Some((stats.qlen, stats.drops))
        } else {
            None
        }
    }))
}

/// Adds a filter or replaces it in one step. What a selector matches goes to the device `queue`.
pub fn set_filter(
    device: u32,
    way: Direction,
    which: Filter,
    program: &SchedClassifier,
    queue: Option<u32>,
) -> Result<()> {
    let mut options = vec![
        TcFilterBpfOption::ProgFd(program.fd()?.as_fd().as_raw_fd() as u32),
        TcFilterBpfOption::ProgName("limiter".into()),
    ];
    options.extend(match which {
        Filter::Dispatcher => Some(TcFilterBpfOption::Flags(TcBpfFlags::DirectAction)),
        Filter::Selector => queue.map(|queue| {
            TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_ACT, redirect_to(queue)))
        }),
    });
    let mut filter = filter(device, way, which);
    filter.attributes.push(TcAttribute::Options(options.into_iter().map(TcOption::Bpf).collect()));
    netlink::create_or_change(RouteNetlinkMessage::NewTrafficFilter(filter))
}

pub fn remove_filter(device: u32, way: Direction, which: Filter) -> Result<()> {
    netlink::change(RouteNetlinkMessage::DelTrafficFilter(filter(device, way, which)))
}

/// The chain and the handle of one direction's filters, whoever made them. Those of one chain are
/// in the order in which they run.
pub fn filters(device: u32, way: Direction) -> Result<Vec<(u32, u32)>> {
    let mut request = TcMessage::with_index(device as i32);
    request.header.parent = filter_parent(way);
    let mut found = Vec::new();
    netlink::dump(RouteNetlinkMessage::GetTrafficFilter(request), |reply| {
        if let RouteNetlinkMessage::NewTrafficFilter(filter) = reply {
            let chain = filter.attributes.iter().find_map(|attribute| {
                if let TcAttribute::Chain(chain) = attribute { Some(*chain) } else { None }
            });
            found.push((chain.unwrap_or(0), filter.header.handle.into()));
        }
    })?;
    Ok(found)
}

/// The errno with which the kernel refused a request.
pub fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<std::io::Error>()?.raw_os_error()
}

fn qdisc(device: u32, parent: TcHandle) -> Result<Option<TcMessage>> {
    Ok(qdiscs(device)?.into_iter().find(|qdisc| qdisc.header.parent == parent))
}

fn qdiscs(device: u32) -> Result<Vec<TcMessage>> {
    let mut found = Vec::new();
    netlink::dump(RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default()), |reply| {
        if let RouteNetlinkMessage::NewQueueDiscipline(qdisc) = reply
            && qdisc.header.index as u32 == device
        {
            found.push(qdisc);
        }
    })?;
    Ok(found)
}

fn clsact(device: u32) -> TcMessage {
    message(device, TcHandle::CLSACT, 0xffff << 16, "clsact")
}

fn filter_parent(way: Direction) -> TcHandle {
    let minor = if way.is_ingress() { TcHandle::MIN_INGRESS } else { TcHandle::MIN_EGRESS };
    TcHandle { minor, ..TcHandle::CLSACT }
}

fn filter(device: u32, way: Direction, which: Filter) -> TcMessage {
    let mut filter = message(device, filter_parent(way), which as u32, "bpf");
    filter.header.info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    filter
}

fn message(device: u32, parent: TcHandle, handle: u32, kind: &str) -> TcMessage {
    let mut message = TcMessage::with_index(device as i32);
    message.header.parent = parent;
    message.header.handle = handle.into();
    message.attributes.push(TcAttribute::Kind(kind.into()));
    message
}

/// A `mirred` action. Unlike `bpf_redirect` it tells an IFB device where the packet came from, and
/// before Linux 6.4 only it keeps generic XDP from judging the packet again.
fn redirect_to(device: u32) -> Vec<u8> {
    let mut mirror = TcMirror::default();
    mirror.generic.action = TcActionType::Stolen;
    mirror.eaction = TcMirrorActionType::EgressRedir;
    mirror.ifindex = device;
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind(TcActionMirror::KIND.into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(
            mirror,
        ))]),
    ];
    netlink::encode(&action)
}
