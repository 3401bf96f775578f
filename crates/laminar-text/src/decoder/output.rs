//! Collects an answer's parts, and holds back content that may be the start of a stop string.

use std::collections::VecDeque;
use std::ops::Range;

use super::part::Part;
use super::stop::{Stop, Symbol};

#[derive(Debug)]
pub(super) struct Output {
    parts: Vec<Part>,
    /// The number of calls so far.
    calls: usize,
    /// Whether arguments belong to a call that has been given out, which one after a stop is not.
    is_in_call: bool,
    pub stops: Vec<Stop>,
    /// Whether the answer is long enough for stops to apply.
    pub may_stop: bool,
    /// Content that may be the start of a stop string, with each character's offset in the answer's text.
    held: VecDeque<(char, usize)>,
    stopped: bool,
    /// Tokens that may yet turn out to be content: their numbers in the answer, and their bytes in its text.
    unsettled: VecDeque<(usize, Range<usize>)>,
    /// The numbers of the tokens that have turned out to be content, until the decoder takes them.
    pub content_tokens: Vec<usize>,
}

impl Output {
    pub fn new(stops: Vec<Stop>) -> Self {
        Self {
            parts: Vec::new(),
            calls: 0,
            is_in_call: false,
            stops,
            may_stop: true,
            held: VecDeque::new(),
            stopped: false,
            unsettled: VecDeque::new(),
            content_tokens: Vec::new(),
        }
    }

    pub fn stopped(&self) -> bool {
        self.stopped
    }

    pub fn take(&mut self, out: &mut Vec<Part>) {
        out.append(&mut self.parts);
    }

    /// Notes that the answer's token `number` has a share in these `bytes` of its text.
    pub fn note_token(&mut self, number: usize, bytes: Range<usize>) {
        self.unsettled.push_back((number, bytes));
    }

    /// More content, which ends at the offset `end` of the answer's text.
    pub fn content(&mut self, text: &str, end: usize) {
        for (at, c) in text.char_indices() {
            if self.stopped {
                return;
            }
            self.held.push_back((c, end - text.len() + at));
            self.search(Symbol::Char(c));
        }
    }

    /// Whether a stop string spells this token.
    pub fn awaits(&self, marker: u32) -> bool {
        self.stops.iter().any(|stop| stop.has(Symbol::Marker(marker)))
    }

    /// Advances the stop strings by a marker token, which adds no content.
    pub fn marker(&mut self, marker: u32) {
        if !self.stopped {
            self.search(Symbol::Marker(marker));
        }
    }

    fn search(&mut self, symbol: Symbol) {
        if self.may_stop {
            self.stops.iter_mut().for_each(|stop| stop.advance(symbol));
        }
        self.stopped = self.stops.iter().any(Stop::is_whole);
        // Once a stop string has matched, the partial matches of the others hold nothing back.
        let deciding = self.stops.iter().filter(|stop| stop.is_whole() == self.stopped);
        self.release_all_but(deciding.map(Stop::matched_characters).max().unwrap_or(0));
        if self.stopped {
            self.held.clear();
        }
    }

    /// Gives out the held content, because no more content can continue a match.
    pub fn release(&mut self) {
        self.release_all_but(0);
        self.stops.iter_mut().for_each(Stop::restart);
    }

    fn release_all_but(&mut self, kept: usize) {
        for (c, at) in self.held.drain(..self.held.len() - kept) {
            match self.parts.last_mut() {
                Some(Part::Content(text)) => text.push(c),
                _ => self.parts.push(Part::Content(c.into())),
            }
            // Tokens that end before this character were markup, reasoning or a call.
            while let Some((number, bytes)) = self.unsettled.pop_front_if(|(_, bytes)| bytes.start <= at) {
                if bytes.end > at {
                    self.content_tokens.push(number);
                }
            }
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        match self.parts.last_mut() {
            _ if self.stopped || text.is_empty() => {}
            Some(Part::Reasoning(earlier)) => *earlier += text,
            _ => self.parts.push(Part::Reasoning(text.into())),
        }
    }

    pub fn call(&mut self, name: &str) {
        self.is_in_call = !self.stopped;
        if self.is_in_call {
            self.release();
            self.parts.push(Part::Call { index: self.calls, name: name.into() });
            self.calls += 1;
        }
    }

    /// More arguments of the latest call.
    pub fn arguments(&mut self, text: &str) {
        match self.parts.last_mut() {
            _ if !self.is_in_call || text.is_empty() => {}
            Some(Part::Arguments { text: earlier, .. }) => *earlier += text,
            _ => self.parts.push(Part::Arguments { index: self.calls - 1, text: text.into() }),
        }
    }
}
