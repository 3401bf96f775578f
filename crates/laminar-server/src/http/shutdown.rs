//! Serves until a signal comes, and then drains the server.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::connections::{self, Limits};
use super::{Models, routes};
use crate::ServerError;
use crate::api::Shared;

/// How long a connection may take to send a request's headers, counted from its start or its last reply. Proxies tend
/// to keep an idle connection for 60 s, and this is longer so that the proxy is the one to close it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// After the first signal, returns when every reply has been read, the grace period ends, or a second signal comes.
pub(crate) async fn serve_until_drained(
    listener: TcpListener,
    shared: Arc<Shared>,
    models: Models,
    mut signals: Signals,
) -> Result<(), ServerError> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let places = shared.places.clone();
    let grace = shared.settings.grace;
    let send_timeout = shared.settings.send_timeout;
    let limits = Limits { connections: shared.max_connections, header_timeout: HEADER_TIMEOUT, send_timeout };
    let (drain, is_draining) = watch::channel(false);
    let serving = connections::serve(listener, routes::router(shared, models), limits, is_draining);
    let draining = async {
        signals.next().await;
        drain.send_replace(true);
        tokio::select! {
            // No place is taken once every answer is complete, or paused for its client.
            () = places.idle_for(grace) => Err(ServerError::Unread),
            () = signals.next() => Ok(()),
        }
    };
    tokio::select! {
        () = serving => Ok(()),
        outcome = draining => outcome,
    }
}

/// SIGTERM and Ctrl-C. On Windows, Ctrl-Break stands for the first, as it does for service managers.
pub(crate) struct Signals {
    #[cfg(unix)]
    terminate: tokio::signal::unix::Signal,
    #[cfg(unix)]
    interrupt: tokio::signal::unix::Signal,
    #[cfg(windows)]
    terminate: tokio::signal::windows::CtrlBreak,
    #[cfg(windows)]
    interrupt: tokio::signal::windows::CtrlC,
}

impl Signals {
    #[cfg(windows)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self { terminate: ctrl_break()?, interrupt: ctrl_c()? })
    }

    #[cfg(unix)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
