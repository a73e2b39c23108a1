//! What the Kinesis port and the HTTP port share: HTTP/1.1 and HTTP/2, each with or without TLS, and bounded bodies.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::access::{Access, Caller, ClientStream};
use crate::budget::{self, Share};
use crate::net::Listener;
use crate::tasks::Tasks;

/// Longer than SDKs keep a connection that they do not use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// A body of unknown length gets this share. HTTP/2 clients need not give one, and their bodies are mostly small.
const UNKNOWN_BODY_BYTES: usize = 1 << 20;

/// A connection whose writes fail once its client has stopped reading.
struct Watched {
    stream: ClientStream,
    stall: Option<BoxFuture<'static, io::Result<Infallible>>>,
}

pub fn serve<B, F>(
    (listener, protocol): (Listener, &'static str),
    access: Arc<Access>,
    tasks: &Tasks,
    handle: impl Fn(Request<Incoming>, Caller) -> F + Clone + Send + Sync + 'static,
) where
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
{
    let drain = tasks.clone();
    listener.accept(tasks, move |stream, peer| {
        let (access, handle, tasks) = (access.clone(), handle.clone(), drain.clone());
        async move {
            let Some((stream, caller)) = access.admit(protocol, stream, peer).await else { return };
            let mut draining = pin!(tasks.draining());
            let service = service_fn(move |request| {
                let (held, reply) = (tasks.hold_drain(), handle(request, caller.clone()));
                reply.map(move |reply| Ok::<_, Infallible>((reply, held).0))
            });
            // The version is told from the first bytes, because some SDKs speak HTTP/2 over TLS without negotiating it.
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
            let mut connection = pin!(builder.serve_connection(TokioIo::new(Watched { stream, stall: None }), service));
            let ended = tokio::select! {
                biased;
                ended = &mut connection => ended,
                () = &mut draining => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            };
            ended.unwrap_or_else(|error| tracing::debug!("lost the connection from {peer}: {error}"));
        }
    });
}

/// The whole body, and the share of memory that covers it and what it is decoded to.
pub async fn read_body(mut body: Incoming, max_bytes: usize) -> io::Result<(Bytes, Option<Share>)> {
    let too_large = || io::Error::other(format!("the request body is larger than {max_bytes} bytes"));
    let length = body.size_hint().exact().map(|length| length as usize);
    let mut share = match length.unwrap_or(UNKNOWN_BODY_BYTES) {
        ..=budget::FREE_BYTES => None,
        length => Some(budget::REQUESTS.take(length.min(max_bytes) * 2).await),
    };
    let (mut pieces, mut total, began) = (Vec::new(), 0, tokio::time::Instant::now());
    while let Some(frame) = budget::unless_stalled(BODY_TIMEOUT, body.frame()).await? {
        let Ok(piece) = frame.map_err(io::Error::other)?.into_data() else { continue };
        budget::check_pace(began)?;
        total += piece.len();
        if total > max_bytes {
            return Err(too_large());
        }
        if let Some(share) = share.as_mut().filter(|_| length.is_none() && total > UNKNOWN_BODY_BYTES) {
            share.merge(budget::REQUESTS.try_take(piece.len() * 2).ok_or(io::ErrorKind::OutOfMemory)?);
        }
        pieces.push(piece);
    }
    Ok((if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() }, share))
}

impl Watched {
    fn watch<T>(&mut self, cx: &mut Context<'_>, written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        let stall =
            self.stall.get_or_insert_with(|| Box::pin(budget::unless_stalled(IDLE_TIMEOUT, std::future::pending())));
        stall.as_mut().poll(cx).map_ok(|never| match never {})
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watch(cx, written)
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
