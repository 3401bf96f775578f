//! Rank 0, which has every other rank make the calls that are made of its back end.

use std::thread::{self, JoinHandle};

use laminar_ir::EngineError;
use laminar_runtime::{Call, Hook, Link, Runtime};

use super::orders::{Orders, all_invariant, is_fatal};
use crate::device::cpu::Node;

/// Makes `backend` the leader of the ranks that `link` reaches. Its calls run on `node`. When it is dropped the other ranks
/// end, and the threads of any `followers` in this process are joined.
pub(super) fn lead(
    backend: &mut Runtime,
    link: Link,
    node: Option<Node>,
    followers: Vec<JoinHandle<()>>,
) -> Result<(), EngineError> {
    if !all_invariant(backend, &link)? {
        backend.disclaim_invariance();
    }
    let orders = Orders::new(backend, link.clone());
    backend.add_hook(Leader { orders, link, node, followers, failure: None });
    Ok(())
}

struct Leader {
    orders: Orders,
    link: Link,
    node: Option<Node>,
    followers: Vec<JoinHandle<()>>,
    /// Why the ranks are out of step. Every later call fails with this.
    failure: Option<String>,
}

impl Hook for Leader {
    fn around(&mut self, call: Call, proceed: &mut dyn FnMut() -> Result<(), EngineError>) -> Result<(), EngineError> {
        if let Some(failure) = &self.failure {
            return Err(EngineError::Chips(failure.clone()));
        }
        let _pinned = self.node.map(Node::enter);
        let outcome = self.orders.send(call).and_then(|()| proceed());
        if let Err(error) = &outcome
            && is_fatal(error)
        {
            self.link.abandon(self.failure.insert(error.to_string()));
        }
        outcome
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if thread::panicking() {
            // The other ranks may be within a pass, where they would take an order for a part of an exchange.
            return self.link.abandon("it panicked");
        }
        if self.failure.is_some() {
            // A follower may be waiting on its GPU, so none is joined.
            return;
        }
        match self.orders.send_end() {
            Ok(()) => self.followers.drain(..).for_each(|follower| _ = follower.join()),
            Err(error) => self.link.abandon(&error.to_string()),
        }
    }
}
