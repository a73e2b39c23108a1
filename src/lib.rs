pub mod batch;
pub mod clock;
pub mod error;
pub mod layout;
pub mod sequencer;
pub mod stored;
pub mod types;
