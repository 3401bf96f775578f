//! Which prefixes keep a snapshot of their sliding windows and recurrent state, within the slots that the layout has.

use super::tokens::Prefix;

/// Why a later request may go on from a position, from the least likely reason to the likeliest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worth {
    /// Its conversation has a later snapshot for the same reason.
    Superseded,
    /// It lies at an interval through a long prompt, part of which may be replaced.
    Interval,
    /// It lies far enough before the prompt's end to be ahead of a question about a long document.
    BeforeQuestion,
    /// The message before the last ends here, so an edit of the last message repeats it.
    BeforeLastMessage,
    /// The first message ends here, which other conversations may share.
    FirstMessage,
    /// Another request has shared the prompt up to here.
    Shared,
    /// The last message ends here and is no user's, so an agent's next step repeats it.
    LastMessage,
    /// A user's message ends here. When the next one comes, many templates drop the reasoning that followed this.
    UserTurn,
}

impl Worth {
    /// Whether a conversation has only one position of this worth at a time.
    fn moves_on(self) -> bool {
        matches!(self, Self::BeforeQuestion | Self::BeforeLastMessage | Self::LastMessage | Self::UserTurn)
    }
}

/// A position in a prompt that a later request is likely to go on from. A chunk of prefill ends there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReusePoint {
    pub position: usize,
    pub worth: Worth,
}

struct Snapshot {
    prefix: Prefix,
    worth: Worth,
    /// The number of the last request that began with it.
    last_request: u64,
}

/// What each of a back end's snapshots holds.
pub(super) struct Snapshots {
    slots: Vec<Option<Snapshot>>,
    requests: u64,
    /// A conversation counts as going on for this many requests after its last.
    active_requests: u64,
}

impl Snapshots {
    pub fn new(slots: usize, sequences: usize) -> Self {
        Self { slots: (0..slots).map(|_| None).collect(), requests: 0, active_requests: sequences as u64 }
    }

    /// The slots that are in use, each with its prefix.
    pub fn held(&self) -> impl Iterator<Item = (usize, &Prefix)> {
        self.slots.iter().enumerate().filter_map(|(slot, snapshot)| Some((slot, &snapshot.as_ref()?.prefix)))
    }

    pub fn clear(&mut self) {
        self.slots.fill_with(|| None);
    }

    /// Records a request, which keeps the snapshots along its `tokens` fresh.
    pub fn note_request(&mut self, scope: &str, tokens: &[u32]) {
        self.requests += 1;
        for snapshot in self.slots.iter_mut().flatten().filter(|snapshot| snapshot.prefix.begins(scope, tokens)) {
            snapshot.last_request = self.requests;
        }
    }

    /// Gives `prefix` a slot, for the caller to fill. `None` if it has one already, or if all are worth more.
    pub fn assign(&mut self, prefix: &Prefix, worth: Worth) -> Option<usize> {
        let mut is_held = false;
        for earlier in self.slots.iter_mut().flatten().filter(|it| it.prefix.begins(&prefix.scope, &prefix.tokens)) {
            if earlier.prefix == *prefix {
                earlier.worth = earlier.worth.max(worth);
                is_held = true;
            } else if earlier.worth == worth && worth.moves_on() {
                earlier.worth = Worth::Superseded;
            }
        }
        if is_held {
            return None;
        }
        let slot = (0..self.slots.len()).min_by_key(|slot| self.slots[*slot].as_ref().map(|it| self.standing(it)))?;
        if self.slots[slot].as_ref().is_some_and(|victim| self.standing(victim).0 > worth) {
            return None;
        }
        self.slots[slot] = Some(Snapshot { prefix: prefix.clone(), worth, last_request: self.requests });
        Some(slot)
    }

    /// Orders snapshots for eviction. Those of a conversation that has gone quiet give way to any new one.
    fn standing(&self, snapshot: &Snapshot) -> (Worth, u64, usize) {
        let is_active = self.requests - snapshot.last_request < self.active_requests;
        let worth = if is_active { snapshot.worth } else { snapshot.worth.min(Worth::Interval) };
        (worth, snapshot.last_request, snapshot.prefix.tokens.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a request of `len` copies of `token` with these points, and gives the lengths that then have snapshots.
    fn request(snapshots: &mut Snapshots, token: u32, points: &[(usize, Worth)]) -> Vec<usize> {
        let prefix = |len: usize| Prefix { scope: "".into(), tokens: vec![token; len] };
        snapshots.note_request("", &prefix(1000).tokens);
        for (position, worth) in points {
            snapshots.assign(&prefix(*position), *worth);
        }
        let mut lens = Vec::from_iter(snapshots.held().map(|(_, prefix)| prefix.tokens.len()));
        lens.sort_unstable();
        lens
    }

    #[test]
    fn the_end_of_a_user_s_message_outlasts_any_number_of_tool_steps() {
        let mut snapshots = Snapshots::new(3, 1);
        request(&mut snapshots, 1, &[(10, Worth::FirstMessage), (20, Worth::UserTurn)]);
        for end in [40, 60, 80] {
            let step = [(end - 15, Worth::Interval), (end - 10, Worth::BeforeLastMessage), (end, Worth::LastMessage)];
            assert_eq!(request(&mut snapshots, 1, &step), [10, 20, end]);
        }
        assert_eq!(request(&mut snapshots, 1, &[(90, Worth::UserTurn)]), [10, 80, 90]);
    }

    #[test]
    fn intervals_displace_only_a_conversation_that_has_gone_quiet() {
        let mut snapshots = Snapshots::new(2, 2);
        request(&mut snapshots, 1, &[(10, Worth::FirstMessage), (20, Worth::UserTurn)]);
        assert_eq!(request(&mut snapshots, 2, &[(5, Worth::Interval)]), [10, 20]);
        assert_eq!(request(&mut snapshots, 2, &[(5, Worth::Interval)]), [5, 20]);
    }
}
