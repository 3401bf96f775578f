//! The programs of several ranks together compute the whole model's graphs.

use std::collections::{BTreeMap, HashSet};

use laminar_ir::{
    Cut, CutGraph, Graphs, Identity, LayerKind, Layout, OpKind, Portion, Program, Runs, Task, TensorGraph, Usage,
};

use super::share::{Contribution, Lent, follow};
use crate::certified::{Certified, certify_share};
use crate::fault::{Checked, Fault, fault, require};

/// One rank's share of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chip {
    /// Its graphs, with their reductions and gathers.
    pub graphs: Graphs,
    /// Its lowered step, whose kinds have the whole group's manifests.
    pub program: Program,
    /// Its memory.
    pub layout: Layout,
}

impl Chip {
    /// This rank.
    pub fn new(graphs: Graphs, program: Program, layout: Layout) -> Self {
        Self { graphs, program, layout }
    }

    /// The kind of the cut at `at`, and the rank's slice of each of that cut's constants.
    fn slices(&self, at: usize, rank: usize) -> Checked<(&LayerKind, BTreeMap<&str, [Runs; 2]>)> {
        let Program { cuts, kinds, ends, .. } = &self.program;
        let kind = cuts.get(at).and_then(|it| if matches!(it.cut, Cut::Layer(_)) { kinds } else { ends }.get(it.kind));
        let found = kind.and_then(|kind| Some((kind, kind.tp.as_ref()?, self.graphs.get(kind.identity.cut)?)));
        let (kind, manifest, first) = found.ok_or_else(|| fault!(RightData, [], "it has no kind with a manifest"))?;
        let own: Vec<_> = manifest.shards.iter().filter(|shard| shard.chip == rank).collect();
        require!(own.len() == first.constants.len(), RightData, [], "the manifest lists other tensors for rank {rank}");
        let slice = |(listed, name): (&String, &'_ String)| {
            let shard = own.iter().find(|shard| shard.name == *listed);
            shard.map(|shard| shard.slice).ok_or_else(|| fault!(RightData, [name], "the manifest lacks it"))
        };
        let names = &self.graphs.cuts()[at].constants;
        let slices = first.constants.iter().zip(names).map(slice).collect::<Checked<Vec<_>>>()?;
        Ok((kind, names.iter().map(String::as_str).zip(slices).collect()))
    }
}

/// Certifies each of `ranks` as [`certify`](crate::certify) does one, and that together they compute `whole`: slices
/// cover each tensor exactly, no partial sum is read before its reduction, and all meet their collectives in one order.
pub fn certify_chips(whole: &Graphs, ranks: &[Chip]) -> Result<Vec<Certified>, Box<Fault>> {
    require!(ranks.len() > 1, RightData, [], "a group has at least two ranks");
    // All must take and refuse the same passes.
    let terms = |Chip { program, layout, .. }: &Chip| {
        (
            program.max_rows,
            program.snapshots,
            program.vocab,
            program.ports.clone(),
            layout.ctx,
            layout.sequences,
            layout.pool.pages,
            layout.numerics,
        )
    };
    let cuts = |graphs: &Graphs| graphs.cuts().iter().map(|cut| cut.identity.cut).collect::<Vec<_>>();
    for (i, rank) in ranks.iter().enumerate() {
        require!(terms(rank) == terms(&ranks[0]), NoDeadlock, [], "rank {i} is laid out for other passes than rank 0");
        require!(cuts(&rank.graphs) == cuts(whole), RightData, [], "rank {i} has other cuts than the model");
    }
    let each_cut = |check: &mut dyn FnMut(usize, &CutGraph) -> Checked| {
        whole.cuts().iter().enumerate().try_for_each(|(at, cut)| {
            check(at, cut).map_err(|fault| Box::new(Fault { kind: Some(cut.identity.cut.to_string()), ..*fault }))
        })
    };
    // The ranks' graphs come from a pass, so they are checked before anything relies on them.
    let mut seen = HashSet::new();
    let mut lent = vec![Lent::new(); ranks.len()];
    each_cut(&mut |at, cut| check_graphs(cut, ranks, at, &mut seen, &mut lent))?;
    let certify = |(i, rank): (usize, &Chip)| {
        certify_share(&rank.graphs, rank.program.clone(), rank.layout.clone(), (i, ranks.len()))
    };
    let certified = ranks.iter().enumerate().map(certify).collect::<Checked<_>>()?;
    each_cut(&mut |at, cut| check_programs(cut, ranks, at))?;
    Ok(certified)
}

/// `seen` has what has been followed already, which stands for every layer like it.
fn check_graphs(whole: &CutGraph, ranks: &[Chip], at: usize, seen: &mut HashSet<String>, lent: &mut [Lent]) -> Checked {
    let mut key = whole.identity.hash.clone();
    let mut shares = Vec::new();
    for (i, rank) in ranks.iter().enumerate() {
        let CutGraph { graph, identity, constants, .. } = &rank.graphs.cuts()[at];
        let is_sound = graph.names_in_order().iter().all(|name| graph.tensors.contains_key(*name))
            && Identity::of(identity.cut, graph) == *identity
            && CutGraph::new(identity.clone(), graph.clone()).constants == *constants;
        require!(is_sound, RightData, [], "rank {i}'s graph is not the one that its identity names");
        let (kind, slices) = rank.slices(at, i)?;
        let listed = kind.tp.as_ref().map_or(0, |manifest| manifest.shards.len());
        require!(listed <= ranks.len() * whole.constants.len(), RightData, [], "the manifest lists tensors of no rank");
        require!(kind.tp == ranks[0].slices(at, 0)?.0.tp, RightData, [], "rank {i} has another manifest than rank 0");
        let places: Vec<_> = constants.iter().map(|name| whole.constants.iter().position(|own| own == name)).collect();
        key += &format!(" {} {} {places:?}", identity.hash, rank.program.cuts[at].kind);
        shares.push((graph, slices));
    }
    if !seen.insert(key) {
        return Ok(());
    }
    let follow = |(i, (graph, slices)): (usize, &(&TensorGraph, _))| {
        follow(&whole.graph, graph, slices, (i, ranks.len()), &mut lent[i])
    };
    let all = shares.iter().enumerate().map(follow).collect::<Checked<Vec<_>>>()?;
    for (index, op) in whole.graph.ops.iter().enumerate() {
        let parts: Vec<&Contribution> = all.iter().map(|rank| &rank[index]).collect();
        let Some(total) = parts.iter().find_map(|part| part.of) else { continue };
        let name = &op.inputs[op.kind.matrix().unwrap_or(0)];
        let mut terms: Vec<_> = parts.iter().flat_map(|part| &part.terms).copied().collect();
        terms.sort_unstable();
        let is_exact = terms.into_iter().eq(0..total) && parts.iter().all(|part| part.of.is_some());
        require!(is_exact, RightData, [name], "the ranks' slices overlap, or leave some of it out");
        let biases = parts.iter().filter(|part| part.has_bias).count();
        require!(
            biases == usize::from(op.operands().any(|(_, usage)| usage == Usage::ExpertRow)),
            RightData,
            [name],
            "{biases} ranks add its bias"
        );
    }
    Ok(())
}

/// Each rank loads what the manifest says, and its stages meet the collectives in the order of rank 0's.
fn check_programs(whole: &CutGraph, ranks: &[Chip], at: usize) -> Checked {
    let mut first: Option<Vec<(&OpKind, usize)>> = None;
    for (i, rank @ Chip { graphs, program, layout }) in ranks.iter().enumerate() {
        let (kind, slices) = rank.slices(at, i)?;
        for index in &program.cuts[at].constants {
            let constant = &program.tensors[*index];
            let block = layout.tensors[*index].format.block_len();
            let name = &constant.name;
            let slice = slices[&*constant.name];
            let portion = whole.graph.tensors.get(name).map(|tensor| Portion { of: tensor.shape, slice });
            require!(
                constant.portion == portion,
                RightData,
                [name],
                "rank {i} loads another slice than the manifest's"
            );
            let mut edges = slice[1].ranges().flat_map(|run| [run.start, run.end]);
            require!(edges.all(|edge| edge.is_multiple_of(block)), RightData, [name], "rank {i}'s slice cuts a block");
        }
        let Some(CutGraph { graph, .. }) = graphs.get(kind.identity.cut) else { continue };
        // A collective is known by the place, among the model's own ops, of the one whose result it takes.
        let is_own = |index: &usize| !graph.ops[*index].kind.is_collective();
        let met = kind.program.steps().filter_map(|step| match &step.task {
            Task::Op(index, op) if op.is_collective() => {
                Some((op, (0..graph.producer(&graph.ops[*index].inputs[0]).unwrap_or(0)).filter(is_own).count()))
            }
            _ => None,
        });
        let met: Vec<_> = met.collect();
        require!(
            met == *first.get_or_insert_with(|| met.clone()),
            NoDeadlock,
            [],
            "ranks 0 and {i} meet their collectives in different orders"
        );
    }
    Ok(())
}
