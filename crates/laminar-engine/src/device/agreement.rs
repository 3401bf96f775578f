//! Keeps the ranks of a tensor parallel model in step while they load.

use laminar_ir::EngineError;
use laminar_runtime::Link;

use crate::Error;

/// The most bytes of a failure's message that the other ranks are told.
const MAX_MESSAGE_BYTES: usize = 512;

/// Every rank's `bytes`, in rank order.
pub(crate) fn gather<const N: usize>(link: &Link, bytes: [u8; N]) -> Result<Vec<[u8; N]>, EngineError> {
    let mut all = vec![bytes; link.place().1];
    link.all_gather(all.as_flattened_mut())?;
    Ok(all)
}

/// Fails on every rank if `outcome` has failed on any, so that all go on together or none does.
pub(crate) fn agree<T>(link: Option<&Link>, outcome: Result<T, Error>) -> Result<T, Error> {
    let Some(link) = link else { return outcome };
    // A rank that has not failed sends zeros.
    let mut message = [0; MAX_MESSAGE_BYTES];
    if let Err(error) = &outcome {
        message.iter_mut().zip(cause(error).bytes()).for_each(|(slot, byte)| *slot = byte);
    }
    let messages = gather(link, message);
    let value = outcome?;
    match messages?.iter().enumerate().find(|(_, message)| message[0] != 0) {
        Some((rank, message)) => {
            Err(Error::OnChip { chip: rank, cause: String::from_utf8_lossy(message).trim_end_matches('\0').into() })
        }
        None => Ok(value),
    }
}

/// An error's message, without the words that introduce a device's failure.
pub(super) fn cause(error: &Error) -> String {
    match error {
        Error::Engine(EngineError::Device(cause) | EngineError::DeviceSetup { cause, .. }) => cause.clone(),
        error => error.to_string(),
    }
}
