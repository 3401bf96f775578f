//! Finished responses, kept in memory for `previous_response_id` and for references to their items.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::PrefixSharing;
use crate::api::{ApiResult, Caller};
use crate::translate::Identity;

/// What a response costs beside its texts: its ids and its places in the tables.
const OVERHEAD_BYTES: usize = 512;

/// Holds at most `capacity` bytes. Room is made at the cost of the API key that holds the most, oldest response first,
/// so that one key cannot push out the few responses of another.
pub(super) struct Store {
    capacity: usize,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    responses: BTreeMap<String, Arc<Stored>>,
    accounts: BTreeMap<String, Account>,
    bytes: usize,
}

/// What one API key holds.
#[derive(Default)]
struct Account {
    /// Oldest first.
    ids: VecDeque<String>,
    bytes: usize,
}

/// A response is kept as the text of JSON, whose size is known exactly.
pub(super) struct Stored {
    owner: String,
    /// A list of the messages before the answer.
    pub history: Box<str>,
    pub output: Vec<Box<str>>,
}

impl Stored {
    fn bytes(&self) -> usize {
        let output: usize = self.output.iter().map(|item| size_of_val(item) + item.len()).sum();
        OVERHEAD_BYTES + self.history.len() + output
    }
}

impl Store {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, tables: Mutex::default() }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(&self, account: String, id: &str, stored: Stored) {
        let tables = &mut *self.tables();
        let account = tables.accounts.entry(account).or_default();
        account.ids.push_back(id.into());
        account.bytes += stored.bytes();
        tables.bytes += stored.bytes();
        tables.responses.insert(id.into(), Arc::new(stored));
        while tables.bytes > self.capacity
            && let Some(largest) = tables.accounts.values_mut().max_by_key(|account| account.bytes)
            && let Some(oldest) = largest.ids.pop_front()
        {
            let freed = tables.responses.remove(&oldest).map_or(0, |stored| stored.bytes());
            largest.bytes -= freed;
            tables.bytes -= freed;
        }
    }
}

/// One client's view of the store, in which no other client's responses exist.
pub(super) struct Shelf {
    store: Arc<Store>,
    account: String,
    owner: String,
}

impl Shelf {
    /// Sharing prefixes gives away far less than sharing conversations would, so the server's setting has no say here.
    pub fn new(store: Arc<Store>, caller: Caller, identity: &Identity) -> ApiResult<Self> {
        let account = Identity::default().scope(caller, PrefixSharing::Key)?;
        Ok(Self { store, account, owner: identity.scope(caller, PrefixSharing::User)? })
    }

    /// The longest conversation that is stored.
    pub fn max_history_bytes(&self) -> usize {
        self.store.capacity / 8
    }

    pub fn response(&self, id: &str) -> Option<Arc<Stored>> {
        self.store.tables().responses.get(id).filter(|stored| stored.owner == self.owner).cloned()
    }

    /// The output item whose id [`item_id`] made.
    pub fn item(&self, id: &str) -> Option<Box<str>> {
        let (_, place) = id.split_once('_')?;
        let (response, index) = place.split_once('_')?;
        self.response(&format!("resp_{response}"))?.output.get(index.parse::<usize>().ok()?).cloned()
    }

    /// A response to store once it has its output, unless its history is too long.
    pub fn draft(self, history: String) -> Option<Draft> {
        (history.len() <= self.max_history_bytes()).then_some(Draft { shelf: self, history })
    }
}

pub(super) struct Draft {
    shelf: Shelf,
    history: String,
}

impl Draft {
    pub fn store(self, id: &str, output: &[Value]) {
        let Shelf { store, account, owner } = self.shelf;
        let output = output.iter().map(|item| item.to_string().into()).collect();
        store.insert(account, id, Stored { owner, history: self.history.into(), output });
    }
}

/// The id of a response's output item. It says where the item is, so the store needs no table of items.
pub(super) fn item_id(prefix: &str, response_id: &str, index: usize) -> String {
    format!("{prefix}_{}_{index}", response_id.trim_start_matches("resp_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_store_drops_the_oldest_responses_of_the_key_that_holds_the_most() {
        let store = Arc::new(Store::new(16_000));
        let shelf = |key: &str| Shelf { store: store.clone(), account: key.into(), owner: key.into() };
        let keep = |key, id: &str| shelf(key).draft("x".repeat(2000 - OVERHEAD_BYTES)).unwrap().store(id, &[]);
        keep("modest", "first");
        for number in 0..100 {
            keep("greedy", &number.to_string());
        }
        assert!(shelf("modest").response("first").is_some());
        let kept = (0..100).filter(|number| shelf("greedy").response(&number.to_string()).is_some());
        assert_eq!(Vec::from_iter(kept), Vec::from_iter(93..100));
        assert!(shelf("modest").draft("x".repeat(2001)).is_none());
    }
}
