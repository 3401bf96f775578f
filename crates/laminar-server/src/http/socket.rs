//! A connection's socket, whose writes have a deadline.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};

use super::activity::Activity;

/// The system would let a socket's buffer grow to megabytes, which hides for long that a client does not read, and shows a
/// slow reader's progress only in large steps.
const SEND_BUFFER_BYTES: usize = 128 << 10;

pub(super) struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    send_timeout: Duration,
    /// Runs while the buffer is full.
    deadline: Option<Pin<Box<Sleep>>>,
    /// During a shutdown the grace applies, in place of `send_timeout`.
    is_draining: watch::Receiver<bool>,
}

impl Socket {
    pub fn new(
        stream: TcpStream,
        activity: Arc<Activity>,
        send_timeout: Duration,
        is_draining: watch::Receiver<bool>,
    ) -> Self {
        // A token is a small write, which must not wait for the next.
        _ = stream.set_nodelay(true);
        _ = SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES);
        Self { stream, activity, send_timeout, deadline: None, is_draining }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        let socket = self.get_mut();
        if let Poll::Ready(written) = Pin::new(&mut socket.stream).poll_write_vectored(cx, data) {
            if socket.deadline.take().is_some() {
                socket.activity.set_blocked(false);
            }
            return Poll::Ready(written);
        }
        let deadline = socket.deadline.get_or_insert_with(|| {
            socket.activity.set_blocked(true);
            Box::pin(sleep(socket.send_timeout))
        });
        ready!(deadline.as_mut().poll(cx));
        if *socket.is_draining.borrow() { Poll::Pending } else { Poll::Ready(Err(io::ErrorKind::TimedOut.into())) }
    }

    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
