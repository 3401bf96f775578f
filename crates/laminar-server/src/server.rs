//! Starts the server.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;

use laminar_engine::Model;
use tokio::runtime::Builder;

use crate::api::{Access, App};
use crate::http::{Signals, serve_until_drained};
use crate::worker::{self, Message};
use crate::{ServerError, ServerSettings};

/// Stops the worker when it is dropped, however the HTTP thread ends.
struct StopWorker(mpsc::Sender<Message>);

impl Drop for StopWorker {
    fn drop(&mut self) {
        _ = self.0.send(Message::Stop);
    }
}

/// A server that has its port. Clients that connect wait until it [runs](Server::run).
#[derive(Debug)]
pub struct Server {
    settings: ServerSettings,
    listener: TcpListener,
}

impl Server {
    /// Checks `settings` and takes the port, which is best done before a model is loaded.
    pub fn bind(settings: ServerSettings) -> Result<Self, ServerError> {
        let access = Access::new(&settings)?;
        let ServerSettings { host, port, .. } = &settings;
        let unusable = |error| ServerError::Listen { host: host.clone(), port: *port, error };
        let addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs().map_err(unusable)?.collect();
        let is_local = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
        if !is_local && !access.has_keys() && !settings.no_api_key {
            return Err(ServerError::NoKey { host: host.clone() });
        }
        let listener = TcpListener::bind(&addresses[..]).map_err(unusable)?;
        listener.set_nonblocking(true)?;
        Ok(Self { settings, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr, ServerError> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves `model` until SIGTERM or Ctrl-C, and then until the answers under way are complete or a second signal comes.
    /// `ready` is called once requests and signals are being handled. Each request is logged as a `tracing` event.
    pub fn run(self, model: &mut Model, ready: impl FnOnce()) -> Result<(), ServerError> {
        let (sender, messages) = mpsc::channel();
        let stop_worker = StopWorker(sender.clone());
        let app = App::new(self.settings, model, sender)?;
        let metrics = app.metrics.clone();
        let scheduler = model.scheduler()?;
        // A request never waits for a thread, even while abandoned work winds down. Lanes limit how many are busy.
        let max_threads = app.max_connections.min(1 << 16) + 512;
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(max_threads).build()?;
        let signals = runtime.block_on(async { Signals::new() })?;
        let serve = move || {
            let _stop_worker = stop_worker;
            let outcome = runtime.block_on(serve_until_drained(self.listener, app, signals));
            // Dropping the runtime would wait for work that nobody wants.
            runtime.shutdown_background();
            outcome
        };
        let http = thread::Builder::new().name("laminar-http".into()).spawn(serve)?;
        ready();
        worker::run(scheduler, &messages, &metrics);
        http.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
