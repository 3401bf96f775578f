//! The prefix tree: which tokens each kept page holds, and after which page. Other engines call it a radix cache.
//!
//! A node is a page. One that is not full has no children, and no node's tokens begin with all of a sibling's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use laminar_ir::PAGE_TOKENS;

use super::tokens::common_prefix_len;

/// What a page follows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Parent {
    /// The start of a sequence of this scope.
    Root(Arc<str>),
    Page(u32),
}

struct Node {
    parent: Parent,
    tokens: Arc<[u32]>,
    last_used: u64,
}

/// The pages that hold the longest prefix of some tokens. The last may hold other tokens after it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Path {
    pub pages: Vec<u32>,
    pub len: usize,
}

#[derive(Default)]
pub(super) struct PrefixTree {
    nodes: HashMap<u32, Node>,
    /// Each parent's children by their tokens. In that order, the closest match to any tokens is one of their neighbours.
    children: HashMap<Parent, BTreeMap<Arc<[u32]>, u32>>,
    /// The nodes with no children, from the least recently used.
    leaves: BTreeSet<(u64, u32)>,
    clock: u64,
}

impl PrefixTree {
    /// Every page, in no order.
    pub fn pages(&self) -> impl Iterator<Item = u32> {
        self.nodes.keys().copied()
    }

    pub fn find(&self, scope: &Arc<str>, tokens: &[u32]) -> Path {
        let mut path = Path::default();
        let mut parent = Parent::Root(scope.clone());
        for tokens in tokens.chunks(PAGE_TOKENS) {
            let Some((page, shared)) = self.closest_child(&parent, tokens) else { break };
            path.pages.push(page);
            path.len += shared;
            if shared < PAGE_TOKENS {
                break;
            }
            parent = Parent::Page(page);
        }
        path
    }

    /// The child of `parent` that begins with most of `tokens`, and with how many, if with any.
    pub fn closest_child(&self, parent: &Parent, tokens: &[u32]) -> Option<(u32, usize)> {
        let children = self.children.get(parent)?;
        let before = children.range::<[u32], _>((Unbounded, Excluded(tokens))).next_back();
        let after = children.range::<[u32], _>((Included(tokens), Unbounded)).next();
        let matches = before.into_iter().chain(after).map(|(held, page)| (*page, common_prefix_len(held, tokens)));
        matches.max_by_key(|(_, shared)| *shared).filter(|(_, shared)| *shared > 0)
    }

    /// How many tokens `page` holds.
    pub fn len_of(&self, page: u32) -> usize {
        self.nodes[&page].tokens.len()
    }

    pub fn is_leaf(&self, page: u32) -> bool {
        self.nodes.contains_key(&page) && !self.children.contains_key(&Parent::Page(page))
    }

    /// The leaves, from the least recently used.
    pub fn leaves(&self) -> impl Iterator<Item = u32> {
        self.leaves.iter().map(|(_, page)| *page)
    }

    /// Adds a leaf, which counts as just used.
    pub fn insert(&mut self, parent: Parent, tokens: &[u32], page: u32) {
        if let Parent::Page(parent) = parent {
            self.leaves.remove(&(self.nodes[&parent].last_used, parent));
        }
        self.clock += 1;
        let tokens = Arc::<[u32]>::from(tokens);
        self.children.entry(parent.clone()).or_default().insert(tokens.clone(), page);
        self.nodes.insert(page, Node { parent, tokens, last_used: self.clock });
        self.leaves.insert((self.clock, page));
    }

    /// Removes a leaf. Its parent was used whenever it was.
    pub fn remove(&mut self, page: u32) {
        let Node { parent, tokens, last_used } = self.nodes.remove(&page).expect("the leaf is in the tree");
        self.leaves.remove(&(last_used, page));
        let siblings = self.children.get_mut(&parent).expect("a node is among its parent's children");
        siblings.remove(&tokens);
        if siblings.is_empty() {
            self.children.remove(&parent);
        }
        if let Parent::Page(parent) = parent {
            self.set_last_used(parent, self.nodes[&parent].last_used.max(last_used));
        }
    }

    /// Marks `page` as just used.
    pub fn touch(&mut self, page: u32) {
        self.clock += 1;
        self.set_last_used(page, self.clock);
    }

    fn set_last_used(&mut self, page: u32, time: u64) {
        let node = self.nodes.get_mut(&page).expect("the page is in the tree");
        self.leaves.remove(&(node.last_used, page));
        node.last_used = time;
        if self.is_leaf(page) {
            self.leaves.insert((time, page));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Page 0 holds 64 sevens. After it come pages 1, 2 and 3, which are not full.
    fn tree() -> PrefixTree {
        let mut tree = PrefixTree::default();
        tree.insert(Parent::Root("a".into()), &[7; 64], 0);
        for (page, tokens) in [(1, [1, 2, 3]), (2, [1, 5, 6]), (3, [4, 4, 4])] {
            tree.insert(Parent::Page(0), &tokens, page);
        }
        tree
    }

    #[test]
    fn the_longest_prefix_is_found_to_the_token_and_within_its_scope() {
        let find = |scope: &str, tail: &[u32]| tree().find(&scope.into(), &[&[7; 64], tail].concat());
        assert_eq!(find("a", &[1, 5, 9]), Path { pages: vec![0, 2], len: 66 });
        assert_eq!(find("a", &[1, 2, 3, 4]), Path { pages: vec![0, 1], len: 67 });
        assert_eq!(find("a", &[2]), Path { pages: vec![0], len: 64 });
        assert_eq!(find("b", &[1]), Path::default());
        assert_eq!(tree().find(&"a".into(), &[7, 7, 8]), Path { pages: vec![0], len: 2 });
    }

    #[test]
    fn leaves_go_in_order_of_use_and_a_parent_after_its_children() {
        let mut tree = tree();
        tree.insert(Parent::Root("b".into()), &[7], 4);
        tree.touch(1);
        let evict = || {
            let page = tree.leaves().next()?;
            tree.remove(page);
            Some(page)
        };
        assert_eq!(Vec::from_iter(std::iter::from_fn(evict)), [2, 3, 4, 1, 0]);
    }
}
