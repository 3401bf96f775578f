//! An answer as a series of blocks: reasoning, text and calls.

use laminar_engine::Finish;
use laminar_text::Tokenizer;

#[derive(PartialEq)]
pub(crate) enum Kind {
    Reasoning,
    Text,
    /// A call of the tool with this name.
    Call(String),
}

pub(crate) struct Block {
    pub kind: Kind,
    /// The text so far, which for a call is its arguments.
    pub text: String,
}

/// Counts of tokens.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The whole prompt, cached or not.
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
}

/// An answer that has ended.
pub(crate) struct Ending<'a> {
    pub finish: Finish,
    pub usage: Usage,
    pub blocks: &'a [Block],
    pub tokens: &'a [u32],
    pub tokenizer: &'a Tokenizer,
}

impl Ending<'_> {
    /// Whether a limit ended the answer.
    pub fn is_cut_short(&self) -> bool {
        !matches!(self.finish, Finish::EndToken | Finish::Stop)
    }

    pub fn has_calls(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block.kind, Kind::Call(_)))
    }

    /// How many of the tokens spell the reasoning. They are found by its text, since a pass that accepts draft tokens
    /// may hold both reasoning and what follows it.
    pub fn reasoning_tokens(&self) -> usize {
        let reasoning = self.text_of(&Kind::Reasoning);
        if reasoning.is_empty() {
            return 0;
        }
        let start = self.spelling().find(&reasoning).unwrap_or(0);
        let mut offset = 0;
        let overlaps = |token: &&u32| {
            let token_start = offset;
            offset += self.tokenizer.token_bytes(**token).len();
            token_start < start + reasoning.len() && offset > start
        };
        self.tokens.iter().filter(overlaps).count()
    }

    /// Which of `stops` ended the answer, if any did: the one that the tokens spell right after the last text.
    pub fn stop_string<'s>(&self, stops: &'s [String]) -> Option<&'s String> {
        if self.finish != Finish::Stop {
            return None;
        }
        let spelling = self.spelling();
        let mut rest = spelling.as_str();
        // A call's arguments may be spelt otherwise than they are given, as in XML.
        for block in self.blocks.iter().filter(|block| !matches!(block.kind, Kind::Call(_))) {
            rest = rest.split_once(&block.text).map_or(rest, |(_, after)| after);
        }
        let matches = stops.iter().filter_map(|stop| Some((rest.find(stop.as_str())? + stop.len(), stop)));
        matches.min_by_key(|(end, stop)| (*end, std::cmp::Reverse(stop.len()))).map(|(_, stop)| stop)
    }

    fn text_of(&self, kind: &Kind) -> String {
        self.blocks.iter().filter(|block| block.kind == *kind).map(|block| block.text.as_str()).collect()
    }

    /// All that the model wrote, with its markup.
    fn spelling(&self) -> String {
        let bytes = Vec::from_iter(self.tokens.iter().flat_map(|&token| self.tokenizer.token_bytes(token)));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
