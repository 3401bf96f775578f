//! The card of a plan that names none.

use std::time::Duration;

use crate::{Card, Error, PlanError};

use crate::cli::failure::Failure;
use crate::cli::terminal::say;

const MEASURING: Duration = Duration::from_secs(3);

/// This machine's GPU if it has one, and else `threads` threads of its CPU. A saved calibration of this machine will do, unless
/// the threads `are_chosen` and it has others.
pub fn card(threads: usize, are_chosen: bool) -> Result<Card, Failure> {
    for name in [Card::LOCAL_GPU, Card::LOCAL] {
        let card = match Card::find(name) {
            Err(PlanError::NotCalibrated) => continue,
            found => found?,
        };
        let is_of_here = card.machine.as_ref().is_none_or(|machine| machine == Card::this_machine());
        if is_of_here && card.measured_threads().is_none_or(|measured| !are_chosen || measured == threads) {
            return Ok(card);
        }
    }
    say("measuring this machine for a few seconds; `laminar calibrate` does so once and for all");
    match laminar_engine::calibrate_on(crate::Device::Auto, None, threads, MEASURING) {
        Err(Error::NoGpu(_)) => Ok(crate::plan::calibrate(threads, MEASURING)?),
        gpu => Ok(gpu?.card),
    }
}
