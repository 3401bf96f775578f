//! A model as it is lowered for one deployment.

use std::collections::{BTreeMap, HashMap, HashSet};

use laminar_ir::{Cut, EngineError, Layout, Program};

/// One card's program, and its memory for one sequence.
#[derive(Debug)]
pub(crate) struct Lowered {
    pub program: Program,
    pub layout: Layout,
    /// The program's cuts, grouped so that only one of each group needs pricing.
    pub groups: Vec<CutGroup>,
    /// Bits for each weight of the matrices whose quantisation Laminar can size but not run, by name. `layout` has
    /// those matrices at that size.
    pub declared_bits: HashMap<String, f64>,
    /// What each layer holds. The first has the embedding too, and the last the head and any draft step.
    pub layers: Vec<Held>,
}

/// The bytes of some layers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Held {
    pub weights: f64,
    /// The part of the weights that is experts'.
    pub experts: f64,
    /// Their part of a page, and of a sequence's other state.
    pub page: f64,
    pub region: f64,
}

impl Held {
    pub fn sum(layers: &[Self]) -> Self {
        layers.iter().fold(Self::default(), |sum, layer| Self {
            weights: sum.weights + layer.weights,
            experts: sum.experts + layer.experts,
            page: sum.page + layer.page,
            region: sum.region + layer.region,
        })
    }
}

/// Cuts that cost the same, because they have the same kind, formats and sizes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CutGroup {
    /// The index of the group's first cut in the program.
    pub first: usize,
    pub count: usize,
}

impl Lowered {
    pub fn new(program: Program, layout: Layout, declared_bits: HashMap<String, f64>, experts: &HashSet<&str>) -> Self {
        let layout = resized(layout, &declared_bits);
        let mut groups = BTreeMap::new();
        for (index, cut) in program.cuts.iter().enumerate() {
            let tensors = cut.constants.iter().map(|constant| &layout.tensors[*constant]);
            let formats = Vec::from_iter(tensors.map(|tensor| (tensor.format, tensor.bytes)));
            let key = (&program.kind_of(cut).name, formats);
            groups.entry(key).or_insert(CutGroup { first: index, count: 0 }).count += 1;
        }
        let groups = groups.into_values().collect();
        let layers = held_by_layer(&program, &layout, experts);
        Self { program, layout, groups, declared_bits, layers }
    }

    pub fn expert_bytes(&self) -> f64 {
        Held::sum(&self.layers).experts
    }

    /// The memory for one sequence of `ctx` positions.
    pub fn layout_for(&self, ctx: usize) -> Result<Layout, EngineError> {
        let layout = Layout::with_formats(self.layout.numerics, &self.program, &self.layout.formats(), 1, ctx)?;
        Ok(resized(layout, &self.declared_bits))
    }
}

fn held_by_layer(program: &Program, layout: &Layout, experts: &HashSet<&str>) -> Vec<Held> {
    let mut layers = vec![Held::default(); program.layers().max(1)];
    let last = layers.len() - 1;
    let mut counted = HashSet::new();
    for binding in &program.cuts {
        let index = match binding.cut {
            Cut::Embedding => 0,
            Cut::Layer(layer) => layer,
            _ => last,
        };
        let held = &mut layers[index];
        for &constant in binding.constants.iter().filter(|constant| counted.insert((index, **constant))) {
            let tensor = &layout.tensors[constant];
            held.weights += tensor.bytes as f64;
            held.experts += if experts.contains(&*tensor.name) { tensor.bytes as f64 } else { 0.0 };
        }
        for state in layout.states_of(binding.cut) {
            *(if state.is_paged { &mut held.page } else { &mut held.region }) += state.bytes as f64;
        }
    }
    layers
}

/// `layout` with the matrices named in `bits` at that many bits a weight, and all that follows them moved to match.
fn resized(mut layout: Layout, bits: &HashMap<String, f64>) -> Layout {
    let mut growth = 0;
    for tensor in &mut layout.tensors {
        tensor.address = tensor.address.saturating_add_signed(growth);
        let Some(bits) = bits.get(&tensor.name) else { continue };
        let weights = tensor.bytes as f64 / tensor.format.block_bytes() as f64 * tensor.format.block_len() as f64;
        let bytes = (weights * bits / 8.0).ceil() as u64;
        growth += bytes as i64 - tensor.bytes as i64;
        tensor.bytes = bytes;
    }
    let rotary = layout.rotary.iter_mut().map(|(_, address)| address);
    for address in rotary.chain([&mut layout.pool.address, &mut layout.regions, &mut layout.bytes]) {
        *address = address.saturating_add_signed(growth);
    }
    layout
}
