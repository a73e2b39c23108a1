//! One client connection. Replies leave in the order of their requests.
//!
//! Produces and commits are admitted while earlier ones wait, so that they share flushes and puts. Any
//! other request runs alone, as every request does in Kafka.

use std::collections::VecDeque;
use std::future::{poll_fn, ready};
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::Session;
use super::api::{self, Admitted};
use super::frames::Frames;
use super::wire::{Reply, Violation};
use crate::meters;

/// Past either limit the connection is not read, which holds the client back.
const MAX_IN_FLIGHT_REQUESTS: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;

/// Replies that are ready are gathered into one write, up to this size.
const WRITE_BYTES: usize = 64 << 10;

/// Kafka's default `connections.max.idle.ms`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    stream: TcpStream,
    session: Arc<Session>,
    frames: Frames,
    in_flight: VecDeque<(Admitted, usize)>,
    in_flight_bytes: usize,
    unwritten: Vec<Bytes>,
    unwritten_bytes: usize,
    /// Nothing more is admitted, but what has been is still answered.
    violation: Option<Violation>,
    idle_check: Interval,
}

pub async fn serve(stream: TcpStream, session: Session) {
    let mut idle_check = interval_at(Instant::now() + IDLE_TIMEOUT, IDLE_TIMEOUT);
    idle_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut connection = Connection {
        stream,
        session: Arc::new(session),
        frames: Frames::new(),
        in_flight: VecDeque::new(),
        in_flight_bytes: 0,
        unwritten: Vec::new(),
        unwritten_bytes: 0,
        violation: None,
        idle_check,
    };
    let (ended, peer) = (connection.run().await, connection.session.peer);
    if let Some(violation) = &connection.violation {
        tracing::warn!("closing the connection from {peer}: {violation}");
    }
    match ended {
        Ok(()) => connection.linger().await,
        Err(error) => tracing::debug!("lost the connection from {peer}: {error}"),
    }
}

impl Connection {
    async fn run(&mut self) -> io::Result<()> {
        let (mut is_open, mut was_active) = (true, false);
        loop {
            self.admit();
            let may_read = is_open && self.has_room();
            if self.unwritten_bytes >= WRITE_BYTES {
                self.write().await?;
            }
            let is_idle = self.in_flight.is_empty();
            if !may_read && is_idle {
                return self.write().await;
            }
            let next_reply = poll_fn(|cx| {
                self.in_flight.front_mut().map_or(Poll::Pending, |(front, _)| front.answer.reply.as_mut().poll(cx))
            });
            tokio::select! {
                biased;
                reply = next_reply => {
                    was_active = true;
                    self.finish(reply);
                }
                () = ready(()), if !self.unwritten.is_empty() => self.write().await?,
                filled = self.frames.fill(&mut self.stream), if may_read => is_open = filled?,
                _ = self.idle_check.tick(), if is_idle => if !std::mem::take(&mut was_active) {
                    return Ok(());
                },
            }
        }
    }

    fn has_room(&self) -> bool {
        self.violation.is_none()
            // The client must connect again and resend, in order, all that was not answered.
            && !self.session.pipeline.is_broken()
            && self.in_flight.back().is_none_or(|(last, _)| last.answer.is_pipelined)
            && self.in_flight.len() < MAX_IN_FLIGHT_REQUESTS
            && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES
    }

    fn admit(&mut self) {
        while self.has_room() {
            let Some(frame) = self.frames.next().transpose() else { return };
            match frame.and_then(|frame| Ok((api::admit(&self.session, frame.clone())?, frame.len()))) {
                Ok((admitted, bytes)) => {
                    self.in_flight.push_back((admitted, bytes));
                    self.in_flight_bytes += bytes;
                }
                Err(violation) => self.violation = Some(violation),
            }
        }
    }

    fn finish(&mut self, reply: Result<Reply, Violation>) {
        if let Some((request, bytes)) = self.in_flight.pop_front() {
            self.in_flight_bytes -= bytes;
            meters::count_request("kafka", request.api, request.arrived.elapsed());
        }
        match reply {
            Ok(pieces) => {
                self.unwritten_bytes += pieces.iter().map(Bytes::len).sum::<usize>();
                self.unwritten.extend(pieces);
            }
            Err(violation) => {
                // A later reply would be taken for the missing one.
                if !matches!(violation, Violation::Unacknowledged(_)) {
                    self.in_flight.clear();
                }
                self.violation = Some(violation);
            }
        }
    }

    async fn write(&mut self) -> io::Result<()> {
        let mut slices: Vec<_> = self.unwritten.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut slices = &mut slices[..];
        while !slices.is_empty() {
            match timeout(IDLE_TIMEOUT, self.stream.write_vectored(slices)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut slices, written),
            }
        }
        self.unwritten.clear();
        self.unwritten_bytes = 0;
        Ok(())
    }

    /// Closing a socket with unread bytes resets it, and the client could lose the last replies.
    async fn linger(&mut self) {
        let _ = self.stream.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
    }
}
