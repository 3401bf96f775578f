//! Runs the slow start of a request off the HTTP thread.

use std::sync::Arc;
use std::time::Instant;

use laminar_engine::Request;

use super::{Answers, ApiError, ApiResult, App};

/// What the work that [`prepare`] runs can do.
pub(crate) struct Preparing {
    app: Arc<App>,
    arrived: Instant,
}

/// Runs slow work (parsing, templates, tokenizing, grammars) off the HTTP thread. Dropping the future cancels it.
pub(crate) async fn prepare<T: Send + 'static>(
    app: &Arc<App>,
    work: impl FnOnce(&Preparing) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let preparing = Preparing { app: app.clone(), arrived: Instant::now() };
    tokio::task::spawn_blocking(move || work(&preparing)).await.map_err(ApiError::failed)?
}

impl Preparing {
    pub fn app(&self) -> &App {
        &self.app
    }

    /// Starts `choices` answers to each of `requests`, which have their `cache_scope` set. Nothing is submitted unless all
    /// are accepted. `prompt_field` names the field that holds the prompt, for errors.
    pub fn submit(&self, requests: &[Request], choices: usize, prompt_field: &'static str) -> ApiResult<Answers> {
        let app = self.app();
        let count = requests.len() * choices;
        if count > app.max_answers {
            let field = if choices > 1 { "n" } else { prompt_field };
            let problem =
                format!("asks for {count} answers, but the server's sequences and queue hold {}", app.max_answers);
            return Err(ApiError::invalid(field, problem));
        }
        let slots = app.reserve(count)?;
        let mut jobs = Vec::new();
        for request in requests {
            jobs.extend(app.intake.prepare(request, choices).map_err(|error| ApiError::refused(error, prompt_field))?);
        }
        Answers::start(app, jobs, slots, self.arrived)
    }
}
