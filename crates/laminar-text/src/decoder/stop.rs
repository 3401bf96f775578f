//! The search for one stop string in an answer.

use crate::Tokenizer;

/// What an answer is made of, as a stop string sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symbol {
    Char(char),
    /// A token that puts no text in the content.
    Marker(u32),
}

/// A Knuth-Morris-Pratt search.
#[derive(Debug)]
pub(super) struct Stop {
    symbols: Vec<Symbol>,
    /// For each length of prefix, the length of the longest shorter prefix that is also its suffix.
    fallback: Vec<usize>,
    /// For each length of prefix, how many of its symbols are characters.
    characters: Vec<usize>,
    /// The length of the prefix that the answer ends with.
    matched: usize,
}

impl Stop {
    /// The searches for `text`: as characters, and also with its markers as tokens if it spells any.
    pub fn all(text: &str, tokenizer: &Tokenizer, is_marker: &dyn Fn(u32, &str) -> bool) -> Vec<Self> {
        let spelt = tokenizer.added_tokens().filter(|(id, token)| text.contains(token) && is_marker(*id, token));
        let markers = Vec::from_iter(spelt);
        let mut readings = vec![Vec::from_iter(text.chars().map(Symbol::Char))];
        if !markers.is_empty() {
            let mut symbols = Vec::new();
            let mut rest = text;
            while let Some(c) = rest.chars().next() {
                let marker =
                    markers.iter().filter(|(_, token)| rest.starts_with(token)).max_by_key(|(_, token)| token.len());
                symbols.push(marker.map_or(Symbol::Char(c), |(id, _)| Symbol::Marker(*id)));
                rest = &rest[marker.map_or(c.len_utf8(), |(_, token)| token.len())..];
            }
            readings.push(symbols);
        }
        readings.into_iter().filter(|symbols| !symbols.is_empty()).map(Self::new).collect()
    }

    /// The search for one token.
    pub fn token(id: u32) -> Self {
        Self::new(vec![Symbol::Marker(id)])
    }

    fn new(symbols: Vec<Symbol>) -> Self {
        let mut characters = vec![0];
        for symbol in &symbols {
            characters.push(characters[characters.len() - 1] + usize::from(matches!(symbol, Symbol::Char(_))));
        }
        let mut stop = Self { symbols: symbols.clone(), fallback: vec![0, 0], characters, matched: 0 };
        for symbol in &symbols[1..] {
            stop.advance(*symbol);
            stop.fallback.push(stop.matched);
        }
        Self { matched: 0, ..stop }
    }

    pub fn has(&self, symbol: Symbol) -> bool {
        self.symbols.contains(&symbol)
    }

    pub fn advance(&mut self, symbol: Symbol) {
        // A marker is invisible to a string that does not spell it.
        if matches!(symbol, Symbol::Marker(_)) && !self.has(symbol) {
            return;
        }
        while self.matched > 0 && self.symbols[self.matched] != symbol {
            self.matched = self.fallback[self.matched];
        }
        self.matched += usize::from(self.symbols[self.matched] == symbol);
    }

    pub fn is_whole(&self) -> bool {
        self.matched == self.symbols.len()
    }

    /// How many of the content's last characters are in the match so far.
    pub fn matched_characters(&self) -> usize {
        self.characters[self.matched]
    }

    pub fn restart(&mut self) {
        self.matched = 0;
    }
}
