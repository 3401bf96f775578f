//! A quantisation as a list of rules, each giving some matrices a scheme.

use laminar_formats::Format;

use super::modules::{Module, Modules};
use crate::quant::stored::Packaging;
use crate::{Care, Declared, ModelSpec, Weight};

/// How a matrix is quantised.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Scheme {
    /// The format that engines multiply the matrix in.
    pub format: Format,
    /// Bits of each value.
    pub bits: f64,
    /// How many values of a row share a scale. `None` means the whole row.
    pub group: Option<u64>,
    /// Bits of a group's scale and zero point.
    pub group_bits: f64,
    /// How it is saved, if that can be run.
    pub packaging: Option<Packaging>,
}

impl Scheme {
    fn of_rows(self, cols: usize) -> Declared {
        let group = self.group.map_or(cols as u64, |group| group.min(cols as u64));
        Declared { format: self.format, bits: self.bits + self.group_bits / group as f64 }
    }
}

/// The first rule that covers a matrix decides. A rule with no scheme leaves the matrix as floats.
pub(super) type Rules = Vec<(Modules, Option<Scheme>)>;

/// Which matrices a checkpoint has quantised, and how.
pub(crate) struct Declaration {
    /// The method's name, for display.
    pub method: &'static str,
    pub(super) rules: Rules,
}

impl Declaration {
    fn scheme_of(&self, weight: &Weight) -> Option<Scheme> {
        let module = Module::of(weight.view.tensors.first().filter(|_| weight.care != Care::Keep)?);
        self.rules.iter().find(|(modules, _)| modules.covers(&module))?.1
    }

    /// The size of `weight`, unless it stays as floats.
    pub fn size_of(&self, weight: &Weight) -> Option<Declared> {
        Some(self.scheme_of(weight)?.of_rows(weight.cols))
    }

    /// How `weight` is saved, unless it stays as floats or cannot be run.
    pub fn packaging_of(&self, weight: &Weight) -> Option<Packaging> {
        self.scheme_of(weight)?.packaging
    }

    /// Gives the weights of `spec` their sizes, and marks it as a model that cannot be run.
    pub fn apply(&self, spec: &mut ModelSpec) {
        for weight in spec.weights.values_mut() {
            weight.declared = self.size_of(weight).or(weight.declared);
        }
        spec.stored_as = Some(self.method);
        spec.is_only_sized = true;
    }
}
