//! Accepts connections up to a cap, and closes those that stay silent, which `axum::serve` cannot.

use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tower_layer::Layer;

use super::activity::Activity;
use super::socket::Socket;

/// Connections past the cap, which let `/health` answer and others hear why they are refused.
const MAX_SURPLUS: usize = 32;
/// The most that is buffered of a request's headers, and of a reply.
const BUFFER_BYTES: usize = 128 << 10;

pub(super) struct Limits {
    pub connections: usize,
    pub header_timeout: Duration,
    pub send_timeout: Duration,
}

struct Connection {
    task: AbortHandle,
    activity: Arc<Activity>,
}

/// Serves until `is_draining` turns true, and then until every reply under way is complete.
pub(super) async fn serve(
    mut listener: TcpListener,
    router: Router,
    limits: Limits,
    mut is_draining: watch::Receiver<bool>,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.header_timeout).max_buf_size(BUFFER_BYTES);
    let graceful = GracefulShutdown::new();
    let mut regular = Vec::new();
    let mut surplus = Vec::new();
    loop {
        // axum's `accept` waits out errors such as a lack of file descriptors.
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            _ = is_draining.changed() => break,
        };
        let is_surplus = !make_room(&mut regular, limits.connections);
        if is_surplus && !make_room(&mut surplus, MAX_SURPLUS) {
            continue;
        }
        let activity = Arc::new(Activity::new(is_surplus));
        let socket = Socket::new(stream, activity.clone(), limits.send_timeout, is_draining.clone());
        let service = TowerToHyperService::new(Extension(activity.clone()).layer(router.clone()));
        let serving = http.keep_alive(!is_surplus).serve_connection(TokioIo::new(socket), service);
        let task = tokio::spawn(graceful.watch(serving)).abort_handle();
        if is_surplus { &mut surplus } else { &mut regular }.push(Connection { task, activity });
        // A request that has come is read before a later connection can take its place.
        tokio::task::yield_now().await;
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Whether `open` has room for one more. At the cap, the connection that has waited longest for its client is closed, so
/// that idle ones keep nobody out.
fn make_room(open: &mut Vec<Connection>, cap: usize) -> bool {
    open.retain(|connection| !connection.task.is_finished());
    if open.len() >= cap {
        let waits = open.iter().enumerate().filter_map(|(index, it)| Some((it.activity.waiting_since()?, index)));
        if let Some((_, index)) = waits.min() {
            open.swap_remove(index).task.abort();
        }
    }
    open.len() < cap
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[tokio::test]
    async fn silent_connections_are_closed_and_slow_replies_are_not() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let limit = Duration::from_millis(50);
        // Each is sent before the server starts, so none can be late by accident.
        let clients = ["", "GET / HTTP/1.1\r\nhost", "GET / HTTP/1.1\r\nhost: test\r\n\r\n"].map(|sent| {
            let mut stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
            stream.write_all(sent.as_bytes()).unwrap();
            stream
        });
        let slow = async move || {
            tokio::time::sleep(4 * limit).await;
            "whole"
        };
        let (_stop, stopped) = watch::channel(false);
        let limits = Limits { connections: 3, header_timeout: limit, send_timeout: limit };
        tokio::spawn(serve(listener, Router::new().fallback(slow), limits, stopped));
        let until_closed = |mut stream: std::net::TcpStream| {
            let mut text = String::new();
            stream.read_to_string(&mut text).map(|_| text).unwrap()
        };
        let [silent, partial, kept] = tokio::task::spawn_blocking(move || clients.map(until_closed)).await.unwrap();
        assert!(silent.is_empty() && partial.is_empty() && kept.ends_with("whole"), "{kept}");
    }
}
