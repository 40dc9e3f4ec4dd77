//! What fair sharing knows of a packet's sender.

use bytemuck::Zeroable;

use crate::{
    host::Host,
    layout::{
        key::{KeyHash, LimitId},
        plan::{Hook, RulePlan},
        sharing::{CLASSES, KnownLine, Overruns, SIGNATURES},
        word::Word,
    },
    opaque::bounded,
    parse::{Origin, Packet},
    sharing::{
        history::History,
        known::{self, Entry, Standing},
        recent, signature,
        usage::Usage,
    },
    step::{apply, scalars, step},
};

scalars!(Standing);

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
    /// If it is known, in an overrun.
    pub history: u64,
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
        let line = host.settings().line_of(self.hash);
        if self.standing == Standing::Spoofed {
            follow_route(host, self.hash, packet.origin.ttl.into(), self.now);
        }
        if self.standing == Standing::Known {
            let place = bounded::<8>(self.place);
            self.history = host.known_histories(line)?.0[place].get();
            self.level = Entry(host.known_line(line)?.0[place].get()).usage().level(self.now);
            if !is_of_the_crowd(host, History(self.history), self.now) {
                return Some(());
            }
            self.standing = Standing::Unknown;
        }
        let recent = recent_word(host, self.hash)?.get();
        let is_counted = host.settings().hook == Hook::TcIngress;
        (self.recent, self.class) = recent::count(recent, self.hash, is_counted, self.now);
        if !self.is_total_overrun {
            return Some(());
        }
        // The drop cache refuses all that the busiest sources send, so that has one signature.
        self.signature = match self.class as usize == CLASSES - 1 {
            true => rule.row.into(),
            false => signature::of(packet, rule.row, host.settings().secret[4]) as u32,
        };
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
            && let Some(word) = recent_word(host, self.hash)
        {
            word.set(self.recent);
        }
    }

    #[inline(always)]
    fn recognise(&mut self, host: &impl Host, origin: &Origin) -> Option<()> {
        self.hash = hash_of(host, origin);
        self.standing = Standing::Unknown;
        (self.standing, self.place) = look_up(host, self.hash, origin.ttl)?;
        Some(())
    }
}

#[inline(always)]
fn look_up(host: &impl Host, source: KeyHash, ttl: u8) -> Option<(Standing, u32)> {
    let line = host.settings().line_of(source);
    match known::may_be_known(host.known_filter(line)?, source) {
        true => Some(known::recognise(host.known_line(line)?, source, ttl)),
        false => Some((Standing::Unknown, 0)),
    }
}

/// For a stage that has no [`Sender`].
#[apply(step)]
pub fn standing(host: &impl Host, origin: &Origin) -> Standing {
    let source = hash_of(host, origin);
    let (standing, place) = look_up(host, source, origin.ttl).unwrap_or((Standing::Unknown, 0));
    let is_in_crowd = |histories: &KnownLine| {
        is_of_the_crowd(host, History(histories.0[bounded::<8>(place)].get()), host.coarse_now())
    };
    let histories = || host.known_histories(host.settings().line_of(source));
    match standing {
        Standing::Known if histories().is_some_and(is_in_crowd) => Standing::Unknown,
        standing => standing,
    }
}

#[inline(always)]
pub fn is_of_the_crowd(host: &impl Host, history: History, now: u64) -> bool {
    host.survey().is_some_and(|survey| survey.crowd.includes(history, now))
}

/// Makes a client known at a second hop count, for its next packet. The first stays, as this packet
/// may be forged.
#[apply(step)]
#[needs(has_known_sources)]
fn follow_route(host: &impl Host, source: KeyHash, ttl: u32, now: u64) -> Option<()> {
    let index = host.settings().line_of(source);
    let line = host.known_line(index)?;
    let from = bounded::<8>(known::rerouted_from(line, source, ttl as u8, now)?);
    let to = bounded::<8>(known::spare_place(line, now)?);
    let histories = host.known_histories(index)?;
    histories.0[to].set(histories.0[from].get());
    line.0[to].set(Entry::candidate(source, ttl as u8, now).made_known().0);
    Some(())
}

#[inline(always)]
pub fn recent_word(host: &impl Host, source: KeyHash) -> Option<&Word> {
    host.recent_sources(source.group(host.settings().recent_words))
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
