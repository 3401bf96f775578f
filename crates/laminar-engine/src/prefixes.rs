//! A back end, and the tokens whose state each of its regions holds.

use laminar_check::Backend;
use laminar_ir::EngineError;

pub(crate) struct Prefixes {
    pub backend: Box<dyn Backend>,
    pub held: Vec<Vec<u32>>,
}

/// The length of what `a` and `b` both start with.
pub(crate) fn shared(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Prefixes {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self { held: vec![Vec::new(); backend.layout().sequences], backend }
    }

    /// The region that gives most of `tokens`, and how many. Of equals, it is the one that holds least.
    pub fn best(&self, tokens: &[u32]) -> (usize, usize) {
        let usable =
            |(region, held): (usize, &Vec<u32>)| (region, self.backend.resumable(region, shared(held, tokens)));
        let all = self.held.iter().enumerate().map(usable);
        all.max_by_key(|(region, len)| (*len, std::cmp::Reverse(self.held[*region].len()))).unwrap_or((0, 0))
    }

    /// Has `sequence` hold as much of `tokens` as any region can give it.
    pub fn take_up(&mut self, sequence: usize, tokens: &[u32]) -> Result<usize, EngineError> {
        let (source, len) = self.best(tokens);
        let in_place = self.backend.resumable(sequence, shared(&self.held[sequence], tokens)) == len;
        let len = self.backend.resume(sequence, if in_place { sequence } else { source }, len)?;
        tokens[..len].clone_into(&mut self.held[sequence]);
        Ok(len)
    }
}
