//! Which processors each NUMA node has, and keeping a thread on them.

use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The processors of a NUMA node, or of several neighbours, that this thread may use.
#[derive(Clone, Copy)]
pub struct Node {
    /// The system's number for it, or for the first of them.
    pub(super) number: usize,
    cpus: CpuSet,
}

/// Puts the thread back where it was when dropped.
pub struct Pinned(Option<CpuSet>);

impl Node {
    /// Where each of `ranks` runs, if the machine has several nodes.
    pub fn of_ranks(ranks: usize) -> Vec<Self> {
        Self::shared(&Self::allowed(), ranks)
    }

    /// Where each of `sites` runs, if the machine has several nodes and there is a site for each.
    pub(crate) fn of_sites(sites: usize) -> Vec<Self> {
        Self::spread(&Self::allowed(), sites)
    }

    fn allowed() -> Vec<Self> {
        let listed = |allowed| Self::listed("/sys/devices/system/node".as_ref(), &allowed);
        sched_getaffinity(None).map_or(Vec::new(), listed)
    }

    /// Neighbouring sites are on one node, which has as large a share of the sites as of the processors.
    fn spread(nodes: &[Self], sites: usize) -> Vec<Self> {
        if nodes.is_empty() || sites < nodes.len() {
            return Vec::new();
        }
        let of_cpu =
            Vec::from_iter(nodes.iter().flat_map(|node| std::iter::repeat_n(node, node.cpus.count() as usize)));
        (0..sites).map(|site| *of_cpu[(2 * site + 1) * of_cpu.len() / (2 * sites)]).collect()
    }

    /// Each rank has its share of the threads, so with more nodes than ranks it needs several.
    fn shared(nodes: &[Self], ranks: usize) -> Vec<Self> {
        let share = |rank: usize| {
            let first = rank * nodes.len() / ranks;
            let end = (rank + 1) * nodes.len() / ranks;
            let of_rank = nodes.get(first..end.max(first + 1))?;
            let mut set = CpuSet::new();
            (0..CpuSet::MAX_CPU)
                .filter(|cpu| of_rank.iter().any(|node| node.cpus.is_set(*cpu)))
                .for_each(|cpu| set.set(cpu));
            Some(Self { number: of_rank[0].number, cpus: set })
        };
        (0..ranks).map_while(share).collect()
    }

    /// The nodes in `folder` that have `allowed` processors, if there are several. A node's folder has
    /// an entry `cpuN` for each of its processors.
    fn listed(folder: &Path, allowed: &CpuSet) -> Vec<Self> {
        let numbers = |folder: &Path, prefix: &str| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut numbers: Vec<usize> =
                entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()).collect();
            numbers.sort_unstable();
            numbers
        };
        let node = |number| {
            let cpus = numbers(&folder.join(format!("node{number}")), "cpu");
            let mut set = CpuSet::new();
            cpus.into_iter().filter(|cpu| *cpu < CpuSet::MAX_CPU && allowed.is_set(*cpu)).for_each(|cpu| set.set(cpu));
            (set.count() > 0).then_some(Self { number, cpus: set })
        };
        let nodes: Vec<_> = numbers(folder, "node").into_iter().filter_map(node).collect();
        if nodes.len() > 1 { nodes } else { Vec::new() }
    }

    /// Moves this thread to the node. A failure costs only speed, so it is ignored.
    pub fn enter(self) -> Pinned {
        match sched_getaffinity(None) {
            Ok(before) if sched_setaffinity(None, &self.cpus).is_ok() => Pinned(Some(before)),
            _ => Pinned(None),
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            _ = sched_setaffinity(None, &before);
        }
    }
}

#[cfg(test)]
fn node_of(number: usize, of_node: std::ops::Range<usize>) -> Node {
    let mut cpus = CpuSet::new();
    of_node.for_each(|cpu| cpus.set(cpu));
    Node { number, cpus }
}

#[test]
fn sites_are_spread_as_the_processors_are() {
    let nodes = [node_of(0, 0..12), node_of(2, 12..16)];
    let numbers = |nodes, sites| Vec::from_iter(Node::spread(nodes, sites).iter().map(|node| node.number));
    assert_eq!(numbers(&nodes, 8), [0, 0, 0, 0, 0, 0, 2, 2]);
    assert_eq!(numbers(&nodes, 2), [0, 2]);
    assert!(numbers(&nodes, 1).is_empty() && numbers(&[], 8).is_empty());
}

#[test]
fn ranks_share_out_all_the_nodes() {
    let nodes = [0, 1, 2, 3].map(|cpu| node_of(cpu, cpu..cpu + 1));
    let cpus = |nodes: &[Node], ranks| {
        let own = |node: Node| Vec::from_iter((0..4).filter(|cpu| node.cpus.is_set(*cpu)));
        Vec::from_iter(Node::shared(nodes, ranks).into_iter().map(own))
    };
    assert_eq!(cpus(&nodes, 2), [[0, 1], [2, 3]]);
    assert_eq!(cpus(&nodes[..2], 4), [[0], [0], [1], [1]]);
    assert!(cpus(&[], 2).is_empty());
}

#[test]
fn a_thread_stays_on_its_node_until_it_is_let_go() {
    let folder = tempfile::tempdir().unwrap();
    let before = sched_getaffinity(None).unwrap();
    let first = (0..).find(|cpu| before.is_set(*cpu)).unwrap();
    let [own, other, barred] = [first, first + 1, first + 2].map(|cpu| format!("cpu{cpu}"));
    for (node, entry) in
        [("node10", &*other), ("node2", &own), ("node2", "cpulist"), ("node3", &barred), ("power", "x")]
    {
        fs::create_dir_all(folder.path().join(node).join(entry)).unwrap();
    }
    let mut allowed = CpuSet::new();
    allowed.set(first);
    assert!(Node::listed(folder.path(), &allowed).is_empty());
    allowed.set(first + 1);
    let nodes = Node::listed(folder.path(), &allowed);
    let pinned = nodes[0].enter();
    let now = sched_getaffinity(None).unwrap();
    assert_eq!((nodes.len(), nodes[0].number, now.count(), now.is_set(first)), (2, 2, 1, true));
    drop(pinned);
    assert!(sched_getaffinity(None).unwrap() == before);
}
