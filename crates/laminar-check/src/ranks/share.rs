//! Follows one rank's graph beside the whole model's, to see which columns of which tensor each of its values is.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use laminar_ir::{Collective, Dependence, Op, OpKind, Role, Runs, Split, TensorGraph, TensorKind, Usage};

use crate::fault::{Checked, fault, require};

/// What a rank's op adds to a sum over ranks.
#[derive(Default)]
pub(super) struct Contribution {
    /// How many terms the whole sum has, if the rank has only some.
    pub of: Option<usize>,
    /// The rank's terms: inputs of a matrix, or rows of a table.
    pub terms: Vec<usize>,
    pub has_bias: bool,
}

/// A rank's columns of each shared KV cache, by its name.
pub(super) type Lent = HashMap<String, Vec<usize>>;

/// What one of a rank's tensors is, in terms of the whole model.
#[derive(Clone)]
struct Part<'a> {
    /// The whole model's tensor.
    name: &'a str,
    /// Which of its columns. Those of a matrix, and of a convolution's taps, are its outputs.
    cols: Vec<usize>,
    is_partial_sum: bool,
}

impl<'a> Part<'a> {
    fn new(name: &'a str, cols: impl IntoIterator<Item = usize>) -> Self {
        Self { name, cols: Vec::from_iter(cols), is_partial_sum: false }
    }

    fn has_columns(&self, cols: Range<usize>) -> bool {
        self.cols.iter().copied().eq(cols)
    }
}

struct Share<'a> {
    whole: &'a TensorGraph,
    own: &'a TensorGraph,
    slices: &'a BTreeMap<&'a str, [Runs; 2]>,
    /// By the name in the rank's graph.
    held: HashMap<&'a str, Part<'a>>,
}

/// Checks that `own` computes parts of what `whole` does, op for op, and ends with all of its results. Gives what each op
/// contributes to sums. `place` is the rank, and the number of ranks. `lent` has the rank's columns of the KV caches that layers
/// above share, and gains those of this cut.
pub(super) fn follow(
    whole: &TensorGraph,
    own: &TensorGraph,
    slices: &BTreeMap<&str, [Runs; 2]>,
    place: (usize, usize),
    lent: &mut Lent,
) -> Checked<Vec<Contribution>> {
    let all_columns = |name: &str| 0..whole.tensors[name].shape.cols;
    let is_cache = |name: &&str| whole.tensors[*name].is_shared_cache(name);
    let (borrowed, inputs): (Vec<_>, Vec<_>) = whole.of_role(Role::Input).into_iter().partition(is_cache);
    let mut held = HashMap::from_iter(inputs.iter().map(|name| (*name, Part::new(name, all_columns(name)))));
    for name in borrowed {
        let cols = lent.get(name).filter(|_| own.tensors.get(name).is_some_and(|tensor| tensor.role == Role::Input));
        let cols = cols.ok_or_else(|| fault!(RightData, [name], "a rank does not take it from a layer above"))?;
        held.insert(name, Part::new(name, cols.clone()));
    }
    let mut share = Share { whole, own, slices, held };
    let mut whole_ops = whole.ops.iter();
    let mut contributions = Vec::new();
    for op in &own.ops {
        let ins = Vec::from_iter(op.inputs.iter().map(|name| &own.tensors[name]));
        let declared = op.output.as_ref().map(|name| (own.tensors[name].shape, own.tensors[name].kind));
        require!(op.kind.result(&ins) == Ok(declared), Bounds, [], "the shapes of a {} do not fit", op.kind.name());
        if let Some(collective) = op.kind.collective() {
            share.follow_collective(op, &collective, place)?;
        } else if let Some(columns) = op.kind.sliced_columns().filter(|_| !whole.tensors.contains_key(&op.inputs[0])) {
            share.follow_own_slice(op, columns)?;
        } else {
            let whole_op = whole_ops.next().ok_or_else(|| fault!(RightData, [], "a rank has an op too many"))?;
            contributions.push(share.follow_op(whole_op, op)?);
        }
    }
    require!(whole_ops.len() == 0, RightData, [], "a rank lacks an op");
    for name in inputs.into_iter().chain(whole.of_role(Role::Output)) {
        let has_role = own.tensors.get(name).is_some_and(|tensor| tensor.role == whole.tensors[name].role);
        let is_whole = |part: &Part| part.name == name && part.has_columns(all_columns(name)) && !part.is_partial_sum;
        require!(
            has_role && share.held.get(name).is_some_and(is_whole),
            RightData,
            [name],
            "a rank ends with only a part of it"
        );
    }
    for name in whole.of_role(Role::State).into_iter().filter(is_cache) {
        lent.extend(share.held.remove(name).map(|part| (name.to_owned(), part.cols)));
    }
    Ok(contributions)
}

/// The columns of an operand that a column of the result depends on.
fn depends(graph: &TensorGraph, op: &Op, operand: usize) -> impl Fn(usize) -> Range<usize> {
    let footprint = graph.footprint(op);
    let Dependence { result, operand: unit_width } = footprint.dependences[operand];
    let width = graph.tensors[&op.inputs[operand]].shape.cols;
    let split = graph.sharding(op).split;
    move |col| {
        let (unit, unit_width) = match split {
            Split::Heads(heads) if heads.is_tiled && heads.by_key_head.contains(&operand) => {
                (col / footprint.grain % heads.groups, width / heads.groups)
            }
            _ => (col / result, unit_width),
        };
        unit * unit_width..(unit + 1) * unit_width
    }
}

/// An op without the attributes that count its heads or place its table.
fn uncounted(graph: &TensorGraph, op: &Op) -> OpKind {
    let sharding = graph.sharding(op);
    let kind = sharding.counts.iter().fold(op.kind.clone(), |kind, (attribute, _)| kind.with_attribute(attribute, 0));
    if matches!(sharding.split, Split::TableRows { .. }) { kind.with_attribute("part", None::<usize>) } else { kind }
}

/// In these, `op` is the whole model's, and `own` is the rank's counterpart of it.
impl<'a> Share<'a> {
    /// A collective uses its operand up, so that each of the model's tensors is held once.
    fn follow_collective(&mut self, own: &'a Op, collective: &Collective, (rank, ranks): (usize, usize)) -> Checked {
        let name = &*own.inputs[0];
        let part = self.held.remove(name).ok_or_else(|| fault!(RightData, [name], "no op computes it"))?;
        let width = self.whole.tensors[part.name].shape.cols;
        let fits = match collective {
            Collective::Sum(count) => *count == ranks && part.is_partial_sum && part.has_columns(0..width),
            Collective::Gather(widths) if widths.len() == ranks && widths.iter().sum::<usize>() == width => {
                let start: usize = widths[..rank].iter().sum();
                !part.is_partial_sum && part.has_columns(start..start + widths[rank])
            }
            Collective::Gather(_) => false,
        };
        require!(fits, RightData, [part.name], "rank {rank} does not hold what its {} takes", own.kind.name());
        self.held.insert(own.written(), Part::new(part.name, 0..width));
        Ok(())
    }

    /// A slice that only the rank has, of a result that it computed whole. It uses its operand up too.
    fn follow_own_slice(&mut self, own: &'a Op, columns: Range<usize>) -> Checked {
        let name = &*own.inputs[0];
        let part = self.held.remove(name).ok_or_else(|| fault!(RightData, [name], "no op computes it"))?;
        let cols = part.cols.get(columns).ok_or_else(|| fault!(Bounds, [name], "a slice is not within it"))?.to_vec();
        self.held.insert(own.written(), Part { cols, ..part });
        Ok(())
    }

    fn follow_op(&mut self, op: &'a Op, own: &'a Op) -> Checked<Contribution> {
        let written = op.written();
        let is_same_op = uncounted(self.whole, op) == uncounted(self.own, own);
        require!(is_same_op, RightData, [written], "a rank computes it with another op");
        let (mut operands, terms) = self.operands(op, own)?;
        let cols = self.result_columns(op, own, &operands)?;
        let (contribution, proved) = self.contribution(op, own, &operands, terms)?;
        let is_sum = contribution.of.is_some();
        let has_operands = own.inputs.len() == op.inputs.len() || (is_sum && own.inputs.len() < op.inputs.len());
        require!(has_operands, RightData, [written], "a rank gives its op other operands");

        for (index, operand) in operands.iter_mut().enumerate().skip(proved) {
            // State takes its columns from the op that writes it. An op that is not split has them all, however many they are.
            if self.whole.tensors[operand.name].kind == TensorKind::State && op.kind.usage(index).writes() {
                let width_of = |name: &str| self.whole.tensors[name].shape.cols;
                let is_whole = cols.iter().copied().eq(0..width_of(written));
                operand.cols = if is_whole { (0..width_of(operand.name)).collect() } else { cols.clone() };
            }
            self.check_columns(op, own, index, operand, &cols)?;
        }
        // A sum over ranks passes through an op that is linear in it.
        let partial = Vec::from_iter((0..operands.len()).filter(|index| operands[*index].is_partial_sum));
        if let Some(first) = partial.first() {
            let is_linear = partial == self.whole.sharding(op).linear_in;
            require!(is_linear, RightData, [operands[*first].name], "a partial sum is read before its reduction");
        }
        self.held.insert(own.written(), Part { name: written, cols, is_partial_sum: is_sum || !partial.is_empty() });
        Ok(contribution)
    }

    /// What each of the rank's operands is, and the terms of any sum that its matrix or its table has.
    fn operands(&self, op: &'a Op, own: &'a Op) -> Checked<(Vec<Part<'a>>, Vec<usize>)> {
        let mut operands = Vec::new();
        let mut terms = Vec::new();
        for ((name, usage), own_name) in op.operands().zip(&own.inputs) {
            let kind = self.whole.tensors[name].kind;
            let part = match kind {
                TensorKind::Constant => {
                    let (part, own_terms) = self.constant(op, name, usage)?;
                    terms.extend(own_terms);
                    Some(part)
                }
                TensorKind::State if usage.writes() => Some(Part::new(name, [])),
                _ => self.held.get(&**own_name).filter(|part| part.name == name).cloned(),
            };
            // Only an activation may have another name on a rank, as it has before its collective.
            let is_renamed = matches!(kind, TensorKind::Constant | TensorKind::State) && name != own_name;
            let part = part.filter(|_| kind == self.own.tensors[own_name].kind && !is_renamed);
            operands.push(part.ok_or_else(|| fault!(RightData, [name], "a rank reads something else in its place"))?);
        }
        Ok((operands, terms))
    }

    /// The rank's part of the constant `name`, and its indices along the axis that is summed over.
    fn constant(&self, op: &Op, name: &'a str, usage: Usage) -> Checked<(Part<'a>, Vec<usize>)> {
        let (Some(slice), Some(tensor)) = (self.slices.get(name), self.own.tensors.get(name)) else {
            return Err(fault!(RightData, [name], "a rank lacks it"));
        };
        let whole = self.whole.tensors[name].shape;
        let shape = tensor.shape;
        require!(slice.map(Runs::size) == [shape.rows, shape.cols], Bounds, [name], "its slice is not {shape}");
        let [rows, cols] = slice.map(|runs| Vec::from_iter((0..runs.size()).map(|i| runs.at(i))));
        let inside = |all: &[usize], end| all.is_sorted_by(|a, b| a < b) && all.last().is_some_and(|last| *last < end);
        require!(
            inside(&rows, whole.rows) && inside(&cols, whole.cols),
            Bounds,
            [name],
            "its slice is not within {whole}"
        );

        match usage {
            Usage::Table => Ok((Part::new(name, cols), rows)),
            Usage::Matrix => Ok((Part::new(name, rows), cols)),
            Usage::ExpertMatrix => {
                let outputs = self.whole.tensors[op.written()].shape.cols;
                let experts = whole.rows / outputs;
                let of_first = &rows[..rows.len() / experts];
                let of_each = (0..experts).flat_map(|expert| of_first.iter().map(move |row| expert * outputs + row));
                require!(rows.iter().copied().eq(of_each), RightData, [name], "its experts are not sliced alike");
                Ok((Part::new(name, of_first.to_vec()), cols))
            }
            Usage::Taps if cols.len() == whole.cols => Ok((Part::new(name, rows), Vec::new())),
            Usage::Read | Usage::ExpertRow if rows.len() == whole.rows => Ok((Part::new(name, cols), Vec::new())),
            _ => Err(fault!(RightData, [name], "it is sliced along the wrong axis")),
        }
    }

    /// What the rank's op adds to a sum over ranks, given the `terms` that it has. Also gives how many of its first
    /// operands that has shown to have the right columns.
    fn contribution(&self, op: &Op, own: &Op, operands: &[Part], terms: Vec<usize>) -> Checked<(Contribution, usize)> {
        let Some(matrix) = op.kind.matrix() else { return Ok((Contribution::default(), 0)) };
        let name = &op.inputs[matrix];
        let whole = self.whole.tensors[name].shape;
        match (self.whole.sharding(op).split, self.own.sharding(own).split) {
            (_, Split::TableRows { part }) => {
                let first = terms[0];
                let is_placed =
                    part == Some((first, whole.rows)) && terms.iter().copied().eq(first..first + terms.len());
                require!(is_placed, RightData, [name], "a rank looks ids up in other rows than it holds");
                Ok((Contribution { of: Some(whole.rows), terms, has_bias: false }, operands.len()))
            }
            (Split::OutputsOrInputs, Split::OutputsOrInputs) => {
                require!(
                    operands[0].cols == terms,
                    RightData,
                    [op.written()],
                    "a rank has other inputs than its matrix takes"
                );
                if terms.len() == whole.cols {
                    return Ok((Contribution::default(), 1));
                }
                Ok((Contribution { of: Some(whole.cols), terms, has_bias: operands.len() > matrix + 1 }, 1))
            }
            _ => {
                require!(
                    terms.len() == whole.cols,
                    RightData,
                    [op.written()],
                    "a rank has only some of a group's inputs"
                );
                Ok((Contribution::default(), 0))
            }
        }
    }

    /// The columns of `op`'s result that the rank computes. They are whole units of what the op cannot cut.
    fn result_columns(&self, op: &Op, own: &Op, operands: &[Part]) -> Checked<Vec<usize>> {
        let footprint = self.whole.footprint(op);
        let leader = self.whole.sharding(op).leader;
        let held = &operands[leader].cols;
        let cols = if op.kind.usage(leader) == Usage::Table {
            held.clone()
        } else {
            let Dependence { result, operand } = footprint.dependences[leader];
            held.chunks(operand)
                .map(|unit| unit[0] / operand * result)
                .flat_map(|first| first..first + result)
                .collect()
        };
        let grain = footprint.grain;
        let is_whole =
            |unit: &[usize]| unit[0].is_multiple_of(grain) && unit.iter().copied().eq(unit[0]..unit[0] + grain);
        let own = self.own.footprint(own);
        let fits = own.width == cols.len() && own.grain == grain && cols.chunks(grain).all(is_whole);
        require!(fits, RightData, [operands[leader].name], "a rank's slice of it cuts a head");
        Ok(cols)
    }

    /// For each of the `result` columns, the rank's op reads the very columns of its `operand` that the whole op does.
    fn check_columns(&self, op: &Op, own: &Op, index: usize, operand: &Part, result: &[usize]) -> Checked {
        let needs = depends(self.whole, op, index);
        let reads = depends(self.own, own, index);
        let mut last_checked = None;
        for (own_col, col) in result.iter().enumerate() {
            let ranges = (needs(*col), reads(own_col));
            // Neighbouring columns often depend on the same long range.
            if last_checked.as_ref() != Some(&ranges) {
                let (needed, read) = ranges.clone();
                let is_same = operand.cols.get(read).is_some_and(|read| read.iter().copied().eq(needed));
                require!(
                    is_same,
                    RightData,
                    [operand.name],
                    "a rank holds other columns of it than `{}` needs",
                    op.written()
                );
                last_checked = Some(ranges);
            }
        }
        Ok(())
    }
}
