//! The memory that all connections together may hold. One that has to wait for its share is not read meanwhile.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

/// Requests that are being received, or have not been answered.
pub static REQUESTS: Budget = Budget::new(128 << 20);
/// Records that have been read for a client, and not sent.
pub static REPLIES: Budget = Budget::new(64 << 20);
/// Buffers that busy connections keep between requests.
pub static CUSHIONS: Budget = Budget::new(32 << 20);

/// What a connection may hold without a share, so that small requests are served whatever the others do.
pub const FREE_BYTES: usize = 8 << 10;
/// While others wait for memory, a connection that holds some and moves nothing for this long is closed.
pub const STALL: Duration = Duration::from_secs(3);
/// And so is one that takes this long over a whole request, however steadily it trickles.
const CRAWL: Duration = Duration::from_secs(30);

pub struct Budget {
    free: Semaphore,
    total: usize,
}

pub type Share = SemaphorePermit<'static>;

struct Covered(Bytes, #[expect(dead_code, reason = "it is only held")] Share);

impl Budget {
    const fn new(total: usize) -> Self {
        Self { free: Semaphore::const_new(total), total }
    }

    pub async fn take(&'static self, bytes: usize) -> Share {
        self.free.acquire_many(bytes.min(self.total) as u32).await.expect("a budget is never closed")
    }

    pub fn try_take(&'static self, bytes: usize) -> Option<Share> {
        self.free.try_acquire_many(bytes.min(self.total) as u32).ok()
    }

    pub fn is_short(&self) -> bool {
        self.free.available_permits() < self.total / 8
    }
}

/// The same bytes, which give the share back once they have been sent.
pub fn cover(bytes: Bytes, share: Share) -> Bytes {
    Bytes::from_owner(Covered(bytes, share))
}

/// Waits for a step of a transfer that holds memory: up to `patience`, or only briefly once memory is short.
pub async fn unless_stalled<T>(patience: Duration, step: impl Future<Output = T>) -> io::Result<T> {
    let stalled = async {
        for _ in 0..patience.as_secs().div_ceil(STALL.as_secs()) {
            sleep(STALL).await;
            if REQUESTS.is_short() || REPLIES.is_short() {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        done = step => Ok(done),
        () = stalled => Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stalled")),
    }
}

/// Refuses a request that has held its share `since` too long ago, if others wait for memory.
pub fn check_pace(since: Instant) -> io::Result<()> {
    match REQUESTS.is_short() && since.elapsed() > CRAWL {
        true => Err(io::Error::new(io::ErrorKind::TimedOut, "the client is sending too slowly")),
        false => Ok(()),
    }
}

impl AsRef<[u8]> for Covered {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
