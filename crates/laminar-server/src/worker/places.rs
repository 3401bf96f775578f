//! The limit on answers that run or wait.

use std::time::Duration;

use tokio::sync::watch;

/// One place for each sequence, and one for each answer that may wait.
#[derive(Clone)]
pub(crate) struct Places {
    total: usize,
    taken: watch::Sender<usize>,
}

/// A request's places, which it gives back when this is dropped.
pub(crate) struct Reservation {
    taken: watch::Sender<usize>,
    granted: usize,
    held: usize,
}

impl Places {
    pub fn new(total: usize) -> Self {
        Self { total, taken: watch::Sender::new(0) }
    }

    /// Places for a request that has `answers` ready at a time, if there is room. The last quarter of the places is kept
    /// for requests of one answer.
    pub fn reserve(&self, answers: usize) -> Option<Reservation> {
        let open_to_all = self.total - self.total.div_ceil(4);
        let granted = answers.min(open_to_all).max(1);
        let limit = if granted > 1 { open_to_all } else { self.total };
        let fits = self.taken.send_if_modified(|taken| {
            let fits = *taken + granted <= limit;
            *taken += if fits { granted } else { 0 };
            fits
        });
        fits.then(|| Reservation { taken: self.taken.clone(), granted, held: granted })
    }

    /// Returns once no place has been taken for all of `time`.
    pub async fn idle_for(&self, time: Duration) {
        let mut taken = self.taken.subscribe();
        loop {
            _ = taken.wait_for(|taken| *taken == 0).await;
            if tokio::time::timeout(time, taken.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Reservation {
    /// Holds as many of its places as `answers` need. Places that it had given back are its own again, even past the limit.
    pub fn hold(&mut self, answers: usize) {
        let held = answers.min(self.granted);
        if held != self.held {
            self.taken.send_modify(|taken| *taken = *taken - self.held + held);
            self.held = held;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_of_many_answers_leave_a_quarter_to_the_others() {
        let places = Places::new(8);
        let mut many = places.reserve(100).unwrap();
        assert!(places.reserve(2).is_none());
        let singles = Vec::from_iter(std::iter::from_fn(|| places.reserve(1)));
        assert_eq!(singles.len(), 2);
        many.hold(2);
        assert!(places.reserve(3).is_none() && places.reserve(2).is_some());
    }
}
