//! The state that the routes share.

use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use laminar_engine::{Intake, Model};

use super::lanes::Lanes;
use super::{Access, ApiError, ApiResult};
use crate::metrics::Metrics;
use crate::worker::{Message, Places};
use crate::{ServerError, ServerSettings};

/// Keeps a huge queue within what a semaphore can count.
const MAX_ANSWERS: usize = 1 << 24;
/// The default cap on connections, unless the sequences and the queue call for more. It is half of the files that a
/// process may commonly open.
const MIN_CONNECTIONS: usize = 512;

pub(crate) struct App {
    pub settings: ServerSettings,
    pub access: Access,
    pub intake: Arc<Intake>,
    pub metrics: Arc<Metrics>,
    pub places: Places,
    pub max_connections: usize,
    /// The model's context length.
    pub ctx: usize,
    /// When the server started, in Unix time.
    pub started: u64,
    pub(super) sequences: usize,
    pub(super) lanes: Lanes,
    worker: mpsc::Sender<Message>,
}

impl App {
    pub fn new(settings: ServerSettings, model: &Model, worker: mpsc::Sender<Message>) -> Result<Self, ServerError> {
        let sequences = model.layout().sequences;
        let max_answers = sequences.saturating_add(settings.queue).min(MAX_ANSWERS);
        Ok(Self {
            intake: model.intake()?.clone(),
            access: Access::new(&settings)?,
            max_connections: settings.max_connections.unwrap_or(MIN_CONNECTIONS.max(3 * max_answers)),
            settings,
            metrics: Arc::new(Metrics::new()),
            places: Places::new(max_answers),
            ctx: model.layout().ctx,
            started: unix_time(),
            sequences,
            lanes: Lanes::new(max_answers),
            worker,
        })
    }

    pub(super) fn tell_worker(&self, message: Message) -> ApiResult<()> {
        self.worker.send(message).map_err(|_| ApiError::engine_stopped())
    }
}

/// The seconds since 1970.
pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
