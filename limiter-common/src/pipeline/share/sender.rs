//! What fair sharing knows of a packet's sender.

use bytemuck::Zeroable;

use crate::{
    host::Host,
    layout::{
        key::{KeyHash, LimitId},
        plan::{Hook, RulePlan},
        sharing::{CLASSES, Overruns, SIGNATURES, line_of},
    },
    opaque::bounded,
    parse::{Origin, Packet},
    sharing::{
        known::{self, Entry, Standing},
        recent, signature,
        usage::Usage,
    },
    step::{apply, step},
};

const GUARANTEE_BEGINS_AFTER: u64 = 500_000_000;

/// Only `standing` and the flags are set unless a limit is overrun.
#[repr(C)]
#[derive(Zeroable)]
pub struct Sender {
    pub standing: Standing,
    pub is_total_overrun: bool,
    pub is_subnet_overrun: bool,
    /// Its entry's place in its line, if it is known.
    pub place: u32,
    /// The coarse clock.
    pub now: u64,
    /// Its source, hashed alike in every rule.
    pub hash: KeyHash,
    /// If it is not known: how busy it has been, and what its packets look like.
    pub class: u32,
    pub signature: u32,
    /// Its word of recent sources, with this packet counted.
    recent: u64,
    /// Of its own usage or its signature's, and of its whole class.
    pub level: u64,
    pub together: u64,
}

/// What a packet found in one bucket.
#[repr(C)]
pub struct Reading {
    pub hash: KeyHash,
    pub balance: i64,
    pub limit_id: LimitId,
}

impl Sender {
    /// Finds out which of the rule's limits are overrun, and forgets the packet before.
    #[inline(always)]
    pub fn begin(&mut self, host: &impl Host, rule: &RulePlan) {
        self.standing = Standing::Unchecked;
        self.is_total_overrun = false;
        self.is_subnet_overrun = false;
        if matters(host, rule)
            && let Some(Overruns { total, subnet, .. }) = overruns(host, rule)
            && total.last_at.get() | subnet.last_at.get() != 0
        {
            self.now = host.coarse_now();
            self.is_total_overrun = total.is_on(self.now);
            self.is_subnet_overrun = subnet.is_on(self.now);
        }
    }

    #[inline(always)]
    pub fn is_contested(&self) -> bool {
        self.is_total_overrun || self.is_subnet_overrun
    }

    /// Whether one more packet would change nothing that is known of it.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        !self.is_contested() || self.standing == Standing::Known || recent::is_at_most(self.recent)
    }

    /// Reads all that its floors depend on, and writes nothing shared.
    #[inline(always)]
    pub fn identify(&mut self, host: &impl Host, packet: &Packet, rule: &RulePlan) -> Option<()> {
        self.recognise(host, &packet.origin)?;
        if self.standing == Standing::Known {
            let entry = &host.known_line(line_of(self.hash))?.0[bounded::<8>(self.place)];
            self.level = Entry(entry.get()).usage().level(self.now);
            return Some(());
        }
        let recent = host.source_filter(line_of(self.hash))?.recent.get();
        let is_counted = host.settings().hook == Hook::TcIngress;
        (self.recent, self.class) = recent::count(recent, self.hash, is_counted, self.now);
        if !self.is_total_overrun {
            return Some(());
        }
        self.signature = signature::of(packet, rule.row, host.settings().secret[4]) as u32;
        let sharing = host.sharing()?;
        let overruns = &sharing.rules[usize::from(rule.row)];
        let class = bounded::<CLASSES>(self.class);
        let usage = &sharing.signatures[class][bounded::<SIGNATURES>(self.signature)];
        self.level = Usage(usage.get()).level(self.now);
        self.together = Usage(overruns.classes[class].get()).level(self.now);
        // The bucket is empty when an overrun begins, and known sources need its first tokens.
        if self.now < overruns.total.steady_since.get() + GUARANTEE_BEGINS_AFTER {
            let total = host.plans().bucket(overruns.total.limit_id.get() as LimitId);
            self.together = self.together.max(total.floors.guaranteed_level);
        }
        Some(())
    }

    /// Counts the packet of a sender that has been identified.
    #[inline(always)]
    pub fn count_packet(&self, host: &impl Host) {
        if self.standing != Standing::Known
            && let Some(filter) = host.source_filter(line_of(self.hash))
        {
            filter.recent.set(self.recent);
        }
    }

    #[inline(always)]
    fn recognise(&mut self, host: &impl Host, origin: &Origin) -> Option<()> {
        self.hash = hash_of(host, origin);
        self.standing = Standing::Unknown;
        if known::may_be_known(host.source_filter(line_of(self.hash))?, self.hash) {
            let line = host.known_line(line_of(self.hash))?;
            (self.standing, self.place) = known::recognise(line, self.hash, origin.ttl);
        }
        Some(())
    }
}

/// For a sender that may not have been identified.
#[inline(always)]
pub fn recognise_once(host: &impl Host, origin: &Origin, sender: &mut Sender) {
    if sender.standing == Standing::Unchecked {
        recognise(host, origin, sender);
    }
}

#[apply(step)]
#[needs(has_known_sources)]
fn recognise(host: &impl Host, origin: &Origin, sender: &mut Sender) -> Option<()> {
    sender.recognise(host, origin)
}

/// What [`Sender::begin`] would find.
#[inline(always)]
pub fn is_contested(host: &impl Host, rule: &RulePlan) -> bool {
    let mut sender = Sender::zeroed();
    sender.begin(host, rule);
    sender.is_contested()
}

/// Whether a rule has any use for known sources.
#[inline(always)]
pub fn matters(host: &impl Host, rule: &RulePlan) -> bool {
    host.settings().has_known_sources && rule.knows_sources
}

#[inline(always)]
pub fn overruns<'a>(host: &'a impl Host, rule: &RulePlan) -> Option<&'a Overruns> {
    Some(&host.sharing()?.rules[usize::from(rule.row)])
}

#[inline(always)]
pub fn hash_of(host: &impl Host, origin: &Origin) -> KeyHash {
    let settings = host.settings();
    let keying = settings.known_keyings.of(origin.family, origin.source);
    keying.key(origin.source, &settings.secret).hash
}

/// Where the words about a subnet, or a destination, stand among those of all.
#[inline(always)]
pub fn subnet_place(hash: KeyHash) -> usize {
    bounded::<SIGNATURES>((hash.0 >> 32) as u32)
}
