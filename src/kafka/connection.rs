//! One client connection. Replies leave in the order of their requests.
//!
//! Produces and commits are admitted while earlier ones wait, so that they share flushes and puts. Any
//! other request runs alone, as every request does in Kafka.

use std::collections::VecDeque;
use std::future::{poll_fn, ready};
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::Session;
use super::api::{self, Admitted};
use super::frames::{Expected, Frame, Frames};
use super::wire::{Reply, Violation};
use crate::budget::{self, Share};
use crate::dial::Duplex;
use crate::meters;

/// Past either limit the connection is not read, which holds the client back.
const MAX_IN_FLIGHT_REQUESTS: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;

/// Replies that are ready are gathered into one write, up to this size.
const WRITE_BYTES: usize = 64 << 10;

/// Kafka's default `connections.max.idle.ms`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// What a request in flight costs beside its frame.
const REQUEST_OVERHEAD_BYTES: usize = 3 << 10;
const LINGER: Duration = Duration::from_secs(2);

struct InFlight {
    request: Admitted,
    bytes: usize,
    _share: Option<Share>,
}

struct Connection<S> {
    stream: S,

    session: Arc<Session>,
    frames: Frames,
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
    unwritten: Vec<Bytes>,
    unwritten_bytes: usize,
    /// Nothing more is admitted, but what has been is still answered.
    violation: Option<Violation>,
    idle_check: Interval,
}

pub async fn serve(stream: impl Duplex, session: Session) {
    let first_check = if session.caller.read().is_known() { IDLE_TIMEOUT } else { LOGIN_TIMEOUT };
    let mut idle_check = interval_at(Instant::now() + first_check, IDLE_TIMEOUT);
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
    let (ended, peer) = (connection.run().await, connection.session.caller.read().peer);
    connection.in_flight.clear();
    (connection.frames, connection.unwritten) = (Frames::new(), Vec::new());
    if let Some(violation) = &connection.violation {
        tracing::warn!("closing the connection from {peer}: {violation}");
    }
    match ended {
        Ok(()) => connection.linger().await,
        Err(error) => tracing::debug!("lost the connection from {peer}: {error}"),
    }
}

impl<S: Duplex> Connection<S> {
    async fn run(&mut self) -> io::Result<()> {
        let (mut is_open, mut was_active, mut is_draining) = (true, false, false);
        let (mut draining, _held) = (pin!(self.session.port.tasks.draining()), self.session.port.tasks.hold_drain());
        loop {
            if !is_draining {
                self.admit();
            }
            let may_read = is_open && !is_draining && self.has_room();
            if self.unwritten_bytes >= WRITE_BYTES {
                self.write().await?;
            }
            let is_idle = self.in_flight.is_empty();
            if !may_read && is_idle {
                return self.write().await;
            }
            let next_reply = poll_fn(|cx| {
                self.in_flight.front_mut().map_or(Poll::Pending, |front| front.request.answer.reply.as_mut().poll(cx))
            });
            tokio::select! {
                            biased;
                            reply = next_reply => {
                                was_active = true;
                                self.finish(reply);
                            }
                            () = ready(()), if !self.unwritten.is_empty() => self.write().await?,
                            filled = self.frames.fill(&mut self.stream), if may_read => is_open = filled?,
                            _ = self.idle_check.tick(), if is_idle => if !std::mem::take(&mut was_active) || !self.session.caller.read().is_known() { return Ok(()); },
            () = &mut draining, if !is_draining => {
                                is_draining = true;
                                // A fetch or a join may wait for long, and its client loses nothing by sending it elsewhere.
                                self.in_flight.pop_back_if(|last| matches!(last.request.api, "Fetch" | "JoinGroup" | "SyncGroup"));
                            }
                        }
        }
    }

    fn has_room(&self) -> bool {
        self.violation.is_none()
            // The client must connect again and resend, in order, all that was not answered.
            && !self.session.pipeline.is_broken()
            && self.in_flight.back().is_none_or(|last| last.request.answer.is_pipelined)
            && self.in_flight.len() < MAX_IN_FLIGHT_REQUESTS
            && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES
&& (self.in_flight_bytes < budget::FREE_BYTES || !budget::REQUESTS.is_short())
    }

    fn admit(&mut self) {
        while self.has_room() {
            let expected = match self.session.port.broker.access.has_users() {
                true if self.session.expects_bare_message() => Expected::SaslMessage,
                true if !self.session.caller.read().is_known() => Expected::RequestOfStranger,
                _ => Expected::Request,
            };
            let Some(frame) = self.frames.next(expected).transpose() else { return };
            match frame.and_then(|frame| Ok((api::admit(&self.session, frame.bytes.clone(), expected)?, frame))) {
                Ok((request, Frame { bytes, share })) => {
                    let bytes = bytes.len() + REQUEST_OVERHEAD_BYTES;
                    self.in_flight_bytes += bytes;
                    let share = share.or_else(|| {
                        (self.in_flight_bytes > budget::FREE_BYTES).then(|| budget::REQUESTS.try_take(bytes))?
                    });
                    self.in_flight.push_back(InFlight { request, bytes, _share: share });
                }
                Err(violation) => self.violation = Some(violation),
            }
        }
    }

    fn finish(&mut self, reply: Result<Reply, Violation>) {
        if let Some(InFlight { request, bytes, .. }) = self.in_flight.pop_front() {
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
            match budget::unless_stalled(IDLE_TIMEOUT, self.stream.write_vectored(slices)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut slices, written),
            }
        }
        budget::unless_stalled(IDLE_TIMEOUT, self.stream.flush()).await??;
        self.unwritten.clear();
        self.unwritten_bytes = 0;
        Ok(())
    }

    /// Closing a socket with unread bytes resets it, and the client could lose the last replies.
    async fn linger(&mut self) {
        let _ = timeout(LINGER, self.stream.shutdown()).await;
        let _ = timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
    }
}
