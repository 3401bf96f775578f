//! Parts on their way out, and the stop strings that end them.

use std::collections::VecDeque;

use super::Part;

#[derive(Debug)]
pub(super) struct Output {
    parts: Vec<Part>,
    calls: usize,
    stops: Vec<Stop>,
    /// Content that may be the start of a stop string.
    held: VecDeque<char>,
    stopped: bool,
}

impl Output {
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).map(|stop| Stop::new(stop)).collect();
        Self { parts: Vec::new(), calls: 0, stops, held: VecDeque::new(), stopped: false }
    }

    pub fn stopped(&self) -> bool {
        self.stopped
    }

    pub fn take(&mut self, out: &mut Vec<Part>) {
        out.append(&mut self.parts);
    }

    pub fn content(&mut self, text: &str) {
        for c in text.chars() {
            if self.stopped {
                return;
            }
            self.held.push_back(c);
            self.stops.iter_mut().for_each(|stop| stop.advance(c));
            let whole = self.stops.iter().filter(|stop| stop.matched == stop.text.len()).map(|stop| stop.matched).max();
            self.release_all_but(whole.or(self.stops.iter().map(|stop| stop.matched).max()).unwrap_or(0));
            if whole.is_some() {
                self.held.clear();
                self.stopped = true;
            }
        }
    }

    /// Gives out the held content, since no more joins it.
    pub fn release(&mut self) {
        self.release_all_but(0);
        self.stops.iter_mut().for_each(|stop| stop.matched = 0);
    }

    fn release_all_but(&mut self, kept: usize) {
        for c in self.held.drain(..self.held.len() - kept) {
            match self.parts.last_mut() {
                Some(Part::Content(text)) => text.push(c),
                _ => self.parts.push(Part::Content(c.into())),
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
        if !self.stopped {
            self.release();
            self.parts.push(Part::Call { index: self.calls, name: name.into() });
            self.calls += 1;
        }
    }

    /// More arguments of the latest call.
    pub fn arguments(&mut self, text: &str) {
        match self.parts.last_mut() {
            _ if self.stopped || text.is_empty() => {}
            Some(Part::Arguments { text: earlier, .. }) => *earlier += text,
            _ => self.parts.push(Part::Arguments { index: self.calls - 1, text: text.into() }),
        }
    }
}

/// A Knuth-Morris-Pratt search for one stop string.
#[derive(Debug)]
struct Stop {
    text: Vec<char>,
    /// For each length of a start of the text, the longest shorter start that ends it.
    fallback: Vec<usize>,
    matched: usize,
}

impl Stop {
    fn new(text: &str) -> Self {
        let mut stop = Self { text: text.chars().collect(), fallback: vec![0, 0], matched: 0 };
        for c in text.chars().skip(1) {
            stop.advance(c);
            stop.fallback.push(stop.matched);
        }
        Self { matched: 0, ..stop }
    }

    fn advance(&mut self, c: char) {
        while self.matched > 0 && self.text[self.matched] != c {
            self.matched = self.fallback[self.matched];
        }
        self.matched += usize::from(self.text[self.matched] == c);
    }
}
