//! A layout around weights that are packed already, as a bundle's are.

use std::collections::HashMap;

use laminar_formats::Format;

use crate::{Constant, EngineError, EngineNumerics, GraphError, Layout, OperandFormat, Placed, Program, Runs, Shape};

/// One tensor in an image of packed weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredWeight {
    /// Its name in the program.
    pub name: String,
    /// Its shape, without padding.
    pub shape: Shape,
    /// How its values are arranged.
    pub packing: OperandFormat,
    /// The format of those values.
    pub format: Format,
    /// If the image is one rank's, the rows and columns of the whole weight that it holds.
    pub slice: Option<[Runs; 2]>,
    /// Where it starts in the image.
    pub address: u64,
}

impl StoredWeight {
    fn holds(&self, constant: &Constant) -> bool {
        self.shape == constant.shape
            && self.packing == constant.format
            && self.slice == constant.portion.map(|portion| portion.slice)
    }
}

impl Layout {
    /// The table of the image that `program`'s weights are packed into.
    pub fn stored_weights(&self, program: &Program) -> Vec<StoredWeight> {
        let describe = |(constant, placed): (&Constant, &Placed)| StoredWeight {
            name: constant.name.clone(),
            shape: constant.shape,
            packing: constant.format,
            format: placed.format,
            slice: constant.portion.map(|portion| portion.slice),
            address: placed.address,
        };
        program.tensors.iter().zip(&self.tensors).map(describe).collect()
    }

    /// Lays out `program` around the image that `weights` describes, and puts its constants in the image's order.
    pub fn around(
        weights: &[StoredWeight],
        numerics: EngineNumerics,
        program: &mut Program,
        sequences: usize,
        ctx: usize,
    ) -> Result<Self, EngineError> {
        let mut by_name = HashMap::<&str, Vec<&StoredWeight>>::new();
        for weight in weights {
            by_name.entry(&weight.name).or_default().push(weight);
        }
        let mut placed = Vec::new();
        for (index, constant) in program.tensors.iter().enumerate() {
            let stored = by_name.get(&*constant.name).into_iter().flatten().find(|weight| weight.holds(constant));
            let lacking = || GraphError::new(&constant.name, "the stored weights do not hold it as the program needs");
            let stored = stored.ok_or_else(lacking)?;
            placed.push((index, Placed::new(constant, stored.format, stored.address)));
        }
        placed.sort_by_key(|(_, placed)| placed.address);
        let (order, tensors): (Vec<usize>, Vec<Placed>) = placed.into_iter().unzip();
        reorder_constants(program, &order);
        Self::after_weights(tensors, numerics, program, sequences, ctx, None)
    }
}

/// Moves the constant at `order[i]` to `i`, and has every cut's table follow it.
fn reorder_constants(program: &mut Program, order: &[usize]) {
    let mut new_index = vec![0; order.len()];
    for (new, old) in order.iter().enumerate() {
        new_index[*old] = new;
    }
    program.tensors = order.iter().map(|old| program.tensors[*old].clone()).collect();
    for index in program.cuts.iter_mut().flat_map(|binding| &mut binding.constants) {
        *index = new_index[*index];
    }
}
